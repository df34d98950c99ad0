"""Labels in whatever container they come, as one array."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
lazy import scipy.sparse
lazy import torch

IGNORE_INDEX = -100
COLLECTIONS = (np.ndarray, list, tuple, set, frozenset)


def _is_tensor(kind: type) -> bool:
    """Labels from a file need no torch, which takes longer to import than they do to read."""
    return "torch" in sys.modules and issubclass(kind, torch.Tensor)


def as_numpy(value: Any) -> Any:
    if not _is_tensor(type(value)):
        return value
    value = value.float() if value.dtype == torch.bfloat16 else value
    return (value.to_dense() if value.is_sparse else value).numpy(force=True)[()]


def as_scipy(sparse: torch.Tensor) -> Any:
    entries = sparse.detach().to_sparse_coo().coalesce().cpu()
    places = tuple(entries.indices().numpy())
    return scipy.sparse.csr_array((as_numpy(entries.values()), places), entries.shape)


def objects(values: Iterable[Any]) -> np.ndarray:
    """One entry a value, even if the values are sequences of one length."""
    return np.fromiter(values, object)


def as_array(labels: Any) -> Any:
    """An array or a sparse matrix, perhaps the user's own. Unequal collections are objects."""
    if _is_tensor(type(labels)) and labels.layout != torch.strided:
        return as_scipy(labels)
    if scipy.sparse.issparse(labels):
        return labels
    if isinstance(labels, str | bytes | dict | set) or not hasattr(labels, "__len__"):
        raise TypeError(f"labels must be a sequence with one label a sample, got {type(labels)}")
    keeps_objects = False
    if hasattr(labels, "__array__"):
        array = np.asarray(as_numpy(labels))
        if array.dtype != object or array.ndim == 0:
            return array
        labels, keeps_objects = array, True
    values = list(labels)
    kinds = set(map(type, values))
    if any(_is_tensor(kind) or hasattr(kind, "toarray") for kind in kinds):
        values = [v.toarray().ravel() if hasattr(v, "toarray") else as_numpy(v) for v in values]
        kinds = set(map(type, values))
    if any(issubclass(kind, COLLECTIONS) for kind in kinds):
        return _stacked(values)
    numeric = all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds)
    # NumPy would turn the NaN in ["cat", nan] into a class called "nan".
    is_text = kinds <= {str, np.str_} and not keeps_objects
    return np.array(values, None if numeric or is_text else object)


def _stacked(values: list[Any]) -> np.ndarray:
    if any(isinstance(value, set | frozenset) for value in values):
        return objects(values)
    try:
        matrix = np.array(values)
    except ValueError:  # They differ in size.
        return objects(values)
    is_gappy = matrix.dtype == object and all(v is None or is_number(v) for v in matrix.flat)
    return matrix.astype(float) if is_gappy else matrix


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def is_absent(value: Any) -> bool:
    """NaN and pandas' NA are the values that do not equal themselves."""
    return value is None or (not isinstance(value, COLLECTIONS) and str(value == value) != "True")


def is_column(given: Any) -> bool:
    return given.ndim >= 1 and all(size == 1 for size in given.shape[1:])


def label_texts(given: Any) -> list[str]:
    """A text a sample that is the same wherever its label is read: 1 is 1.0 beside a NaN."""

    def text(value: Any) -> str:
        if isinstance(value, set | frozenset):
            return str(sorted(map(text, value)))
        if isinstance(value, COLLECTIONS) and getattr(value, "shape", None) != ():
            return str(list(map(text, value)))
        return "" if is_absent(value) else repr(float(value)) if is_number(value) else str(value)

    return list(map(text, given.toarray() if scipy.sparse.issparse(given) else given))
