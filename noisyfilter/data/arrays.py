"""Samples that are in memory: an array, a tensor, a data frame, a sparse matrix or a list."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch

from noisyfilter.data.columns import find_column, is_frame, without_column
from noisyfilter.data.frames import encode_frame
from noisyfilter.data.keys import Keys, as_texts, read_ids
from noisyfilter.data.originals import Originals
from noisyfilter.data.samples import NonFiniteError, Prepare, Samples
from noisyfilter.data.targets import Targets, read_targets
from noisyfilter.data.targets.arrays import as_scipy
from noisyfilter.data.telltales import label_columns
from noisyfilter.data.tensors import MAX_IMAGE_VALUES, as_tensor
from noisyfilter.runtime.checks import MAX_SAMPLES, check_count
from noisyfilter.runtime.devices import CPU_TILE_BYTES


class ArraySamples(Samples):
    """``x`` may be the ``Originals`` of a frame, whose columns are then read only once."""

    _labels: Targets

    def __init__(
        self,
        x: Any,
        labels: Any,
        *,
        task: str = "auto",
        ids: Any = None,
        split: Any = None,
        show: Any = None,
    ) -> None:
        table = Originals(x) if is_frame(x) else x if isinstance(x, Originals) else None
        self._x: Any = _as_rows(x) if table is None else table.frame
        size = len(self)
        check_count("The number of samples", size, 0, MAX_SAMPLES)
        self._labels = read_targets(labels, task)
        if len(self._labels) != size:
            raise ValueError(
                f"x and labels must have one entry a sample, got {size} rows in x and "
                f"{len(self._labels)} labels."
            )
        self._labels.check()
        self.ids = None if ids is None else read_ids(ids, size)
        self.splits = None if split is None else as_texts(split, size, "split")
        self._table, self.originals = table, table if show is None else Originals(show)
        if self.originals is not None and len(self.originals) != size:
            raise ValueError(
                f"show must have one entry for each of {size} samples, got {len(self.originals)}."
            )
        self._blanked: list[int] = []
        self._row_size = 1 << 14
        if table is not None:
            self._x, self.notes = encode_frame(table.features, self._labels)
        if isinstance(self._x, list):
            if self.originals is None and size and isinstance(self._x[0], str):
                self.originals = Originals(self._x, may_be_files=False)
            return
        self._row_size = int(np.prod(self._x.shape[1:]))
        if self._row_size == 0:
            raise ValueError(f"x has no columns: its shape is {tuple(self._x.shape)}.")
        if table is None:
            self._check_finite()
        if scipy.sparse.issparse(self._x):
            self._row_size = min(self._row_size, MAX_IMAGE_VALUES)
        elif table is None and self._x.ndim == 2:
            self._blank_label_columns()

    def __len__(self) -> int:
        return len(self._x) if isinstance(self._x, list) else int(self._x.shape[0])

    def labels(self) -> Targets:
        return self._labels

    def inputs(self, rows: np.ndarray) -> Sequence[Any]:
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
        sources = (source for source in (self._table, self.originals) if source is not None)
        names = next(filter(None, (source.names() for source in sources)), None)
        return names and [names[row] for row in rows]

    @cached_property
    def keys(self) -> Keys:
        keys = super().keys
        if keys.names is not None or self._table is None or self._table is self.originals:
            return keys
        own = self._table.keys()  # Its index counts, whatever is shown.
        return replace(keys, kind=own.kind, names=own.names)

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
        if isinstance(self._x, list):
            return [self._x[row] for row in rows]
        taken = self._x[rows]
        if self._blanked:
            taken[:, self._blanked] = 0
        return taken

    def _blank_label_columns(self) -> None:
        """Zeros keep the width that the user's own embedder expects."""
        found = label_columns(self._x, self._labels)
        if 0 < len(found) < self._x.shape[1]:
            self._blanked = found
            listed = ", ".join(map(str, found[:10]))
            self.notes = [f"Left out the columns that hold the labels: {listed}."]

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


def frame_samples(
    frame: Any,
    labels: Any,
    *,
    task: str = "auto",
    ids: Any = None,
    split: Any = None,
    show: Any = None,
) -> ArraySamples:
    """``labels``, ``ids`` and ``split`` may each be the name of a column."""
    if isinstance(labels, str | int):
        place = find_column(list(frame.columns), labels, "labels")
        frame, labels = without_column(frame, place), frame.iloc[:, place]
    given, ignored = {"ids": ids, "split": split}, []
    for argument, name in given.items():
        if isinstance(name, str | int):
            place = find_column(list(frame.columns), name, argument)
            given[argument] = frame.iloc[:, place]
            ignored.append(frame.columns[place])
    return ArraySamples(Originals(frame, ignored=ignored), labels, task=task, show=show, **given)


def _as_rows(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        x = x.detach() if x.layout == torch.strided else as_scipy(x)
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
