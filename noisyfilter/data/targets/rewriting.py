"""Writing another target in the type, dtype and shape of a label that the user wrote."""

from typing import Any

import numpy as np
lazy import scipy.sparse
lazy import torch

from noisyfilter.data.targets.arrays import COLLECTIONS, as_numpy
from noisyfilter.data.targets.delimited import join, split


def rewritten(label: Any, edit: dict[str, Any]) -> Any:
    """``edit`` comes from ``Targets.edit``."""
    if "numbers" in edit:
        return _like(label, np.reshape(edit["numbers"], np.shape(label)))
    if "levels" in edit:
        values = np.full(edit["width"], edit["levels"][0])
        values[edit["tags"]] = edit["levels"][1]
        return _like(label, values)
    if "style" in edit:
        written = split(label.strip(), edit["style"]) if isinstance(label, str) else []
        return join(_in_order(written, edit["tags"]), edit["style"])
    written = as_numpy(label)
    written = list(written) if isinstance(written, COLLECTIONS) else []
    tags = _in_order(written, edit["tags"])
    if "padding" in edit:
        tags += [edit["padding"]] * (len(written) - len(tags))
    return _like(label if isinstance(label, (torch.Tensor, *COLLECTIONS)) else [], tags)


def _in_order(written: list[Any], tags: list[Any]) -> list[Any]:
    """Those that stay keep their places."""
    return sorted(tags, key=lambda tag: written.index(tag) if tag in written else len(written))


def _like(label: Any, values: Any) -> Any:
    if isinstance(label, torch.Tensor | np.ndarray) and 0 in label.shape:  # Its dtype says nothing.
        return torch.tensor(values) if isinstance(label, torch.Tensor) else np.array(values)
    if isinstance(label, torch.Tensor):
        tensor = torch.as_tensor(np.array(values))
        whole = tensor.is_floating_point() and not label.is_floating_point()
        tensor = (tensor.round() if whole else tensor).to(label.device, label.dtype)
        return tensor.to_sparse() if label.is_sparse else tensor
    if scipy.sparse.issparse(label):
        return type(label)(np.asarray(values, label.dtype).reshape(label.shape))
    if isinstance(label, np.ndarray | np.number):
        if label.dtype.kind in "US":
            return np.array(values, str)
        return np.asarray(np.round(values) if label.dtype.kind in "iu" else values, label.dtype)[()]
    plain = values.tolist() if isinstance(values, np.ndarray) else values
    if isinstance(label, COLLECTIONS):
        return type(label)(plain)
    return int(plain) if isinstance(label, int) and plain.is_integer() else plain
