"""Samples that are in memory: an array, a tensor, a data frame, a sparse matrix or a list."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch

from noisyfilter.data.frames import encode_frame, telltale_columns
from noisyfilter.data.samples import NonFiniteError, Prepare, Samples
from noisyfilter.data.targets.classes import Classes, check_are_classes
from noisyfilter.data.tensors import MAX_IMAGE_VALUES, as_tensor
from noisyfilter.runtime.checks import MAX_SAMPLES, check_count
from noisyfilter.runtime.devices import CPU_TILE_BYTES


class ArraySamples(Samples):
    def __init__(self, x: Any, labels: Any) -> None:
        self._frame = x if hasattr(x, "columns") and hasattr(x, "iloc") else None
        self._x = _as_rows(x) if self._frame is None else x
        check_count("The number of samples", len(self), 0, MAX_SAMPLES)
        self._labels = Classes.read(labels)
        if len(self._labels) != len(self):
            raise ValueError(
                f"x and labels must have one entry a sample, got {len(self)} rows in x and "
                f"{len(self._labels)} labels."
            )
        check_are_classes(self._labels)
        if self._frame is not None:
            left_out = telltale_columns(x, self._labels.codes)
            self._x = encode_frame(x, left_out)
            if names := ", ".join(repr(x.columns[place]) for place in left_out):
                self.notes = [f"Left out the columns that hold ids or the labels: {names}."]
        self._row_size = 1 << 14
        if not isinstance(self._x, list):
            self._row_size = int(np.prod(self._x.shape[1:]))
            if self._row_size == 0:
                raise ValueError(f"x has no columns: its shape is {tuple(self._x.shape)}.")
            self._check_finite()
        if scipy.sparse.issparse(self._x):
            self._row_size = min(self._row_size, MAX_IMAGE_VALUES)

    def __len__(self) -> int:
        return len(self._x) if isinstance(self._x, list) else int(self._x.shape[0])

    def labels(self) -> Classes:
        return self._labels

    def inputs(self, rows: np.ndarray) -> Sequence[Any]:
        if self._frame is not None:
            return self._frame.iloc[rows].to_dict("records")
        return self.examples(rows)

    def examples(self, rows: np.ndarray) -> Sequence[Any]:
        if scipy.sparse.issparse(self._x):
            return [self._x[[row]] for row in rows]
        return list(self._take(rows))

    def read(self, rows: np.ndarray, prepare: Prepare) -> torch.Tensor:
        if scipy.sparse.issparse(self._x):
            return prepare(self._x[rows])
        return super().read(rows, prepare)

    def names(self, rows: np.ndarray) -> list[str] | None:
        if self._frame is None or self._frame.index.tolist() == list(range(len(self))):
            return None
        return [str(name) for name in self._frame.index[rows]]

    def chunk_size(self, prepare: Prepare | None) -> int:
        if prepare is None:
            return self.batch_size
        return max(16, CPU_TILE_BYTES // (8 * self._row_size))

    def batches(self, chunks: Sequence[np.ndarray], prepare: Prepare | None) -> Iterator[Any]:
        for chunk in chunks:
            inputs = self._take(chunk)
            if prepare is not None:
                yield prepare(inputs)
            elif isinstance(inputs, list):
                yield inputs
            else:
                yield as_tensor(inputs.toarray() if scipy.sparse.issparse(inputs) else inputs)

    def _take(self, rows: np.ndarray) -> Any:
        # Always a copy, so that nothing downstream can write to the user's data.
        return [self._x[row] for row in rows] if isinstance(self._x, list) else self._x[rows]

    def _check_finite(self) -> None:
        x = self._x
        if scipy.sparse.issparse(x):
            entries = np.flatnonzero(~np.isfinite(x.data))
            broken = np.unique(np.searchsorted(x.indptr, entries, side="right") - 1)
        else:
            finite = torch.isfinite if isinstance(x, torch.Tensor) else np.isfinite
            with np.errstate(all="ignore"):
                if getattr(x.dtype, "kind", "f") != "f" or finite(x.sum()):
                    return
            broken = np.flatnonzero((~finite(x).reshape(len(x), -1).all(1)).tolist())
        if len(broken):
            raise NonFiniteError("The inputs (x)", broken)


def _as_rows(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        x = x.detach()
        if x.layout != torch.strided:
            x = x.to_sparse_coo().coalesce().cpu()
            x = scipy.sparse.coo_array((x.values().numpy(), x.indices().numpy()), shape=x.shape)
    if scipy.sparse.issparse(x):
        return scipy.sparse.csr_array(x)
    if isinstance(x, torch.utils.data.Dataset | torch.utils.data.DataLoader):
        raise TypeError(
            f"detect takes arrays, got a {type(x).__name__}. For a dataset, wrap it in "
            "FilteredDataset and call NoiseFilter(loader).step(0)."
        )
    if isinstance(x, list | tuple) and x and not isinstance(x[0], list | tuple | int | float):
        return list(x)  # Texts, or images that may differ in size.
    if not isinstance(x, torch.Tensor):
        x = np.asarray(x)
        if x.ndim == 1 and len(x) and isinstance(x[0], str):
            return [text if isinstance(text, str) else "" for text in x.tolist()]
        if x.dtype.kind not in "biuf":
            try:
                x = x.astype(np.float64, casting="safe" if x.dtype.kind == "c" else "unsafe")
            except (TypeError, ValueError) as error:
                raise TypeError(f"x must hold real numbers, got {x.dtype}: {error}") from None
    if x.ndim == 0:
        raise TypeError(f"x must have one row a sample, got the single value {x}.")
    return x[:, None] if x.ndim == 1 else x
