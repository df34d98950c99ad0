"""Telling whether a dataset still holds the same samples, without reading all of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from noisyfilter.data.tensors import Stack, resized

SKETCHED_CLASSES, SKETCHED_PER_CLASS = 4, 8
SKETCH_SIDE = 8
CHECKED_ROWS = 16
_PLAIN = (int, float, str, np.number, np.bool_)

# The inputs of some rows, with any augmentation drawn from a seed.
type Read = Callable[[np.ndarray, int], Sequence[Any]]


@dataclass(frozen=True)
class Fingerprint:
    """Coarse sketches of a few inputs, by which each can be told from the others of its class.

    A digest would not do: augmentation, another image size or another decoder changes every
    value, and leaves the samples the same.

    Attributes:
        repeatable: The share of the rows that a second read recognises.
    """

    rows: np.ndarray
    sketches: np.ndarray
    repeatable: float

    @classmethod
    def of(cls, read: Read, rows: np.ndarray, codes: np.ndarray) -> Fingerprint:
        """From some of ``rows``, whose classes are ``codes``."""
        shuffled = np.random.default_rng(0).permutation(len(rows))
        classes, sizes = np.unique(codes, return_counts=True)
        largest = classes[np.argsort(-sizes, kind="stable")[:SKETCHED_CLASSES]]
        members = [shuffled[codes[shuffled] == code][:SKETCHED_PER_CLASS] for code in largest]
        chosen = np.sort(rows[np.concatenate(members)])
        first, second = (_sketches(read(chosen, seed)) for seed in (0, 1))
        return cls(chosen, first, _recognised(first, second))

    def matches(self, read: Read) -> bool:
        """Whether the rows are recognised at nearer their own rate than that of strangers."""
        now = _sketches(read(self.rows, 0))
        reach = _recognised(self.sketches, now) + 0.5
        # Augmentation may have grown heavier since, so the rate is the lower of then and now.
        return reach > self.repeatable or reach > _recognised(now, _sketches(read(self.rows, 1)))


def _recognised(before: np.ndarray, now: np.ndarray) -> float:
    distances = np.square(before[:, None] - now).sum(axis=2)
    return float((distances.diagonal() <= distances.min(axis=1) + 1e-6).mean())


def _sketches(inputs: Sequence[Any]) -> np.ndarray:
    sketches = np.stack([_sketch(value) for value in inputs])
    sketches -= sketches.mean(axis=0)
    return (sketches / sketches.std(axis=0).clip(min=1e-30)).astype(np.float32)


def _sketch(value: Any) -> np.ndarray:
    width = SKETCH_SIDE**2
    try:
        numbers = Stack.like([value])([value]).cpu().to_dense()
    except TypeError, ValueError, RuntimeError, IndexError:  # Only the user's model reads it.
        return np.zeros(width)
    if numbers.ndim == 4:
        numbers = resized(numbers, (1, SKETCH_SIDE, SKETCH_SIDE))
    values = numbers.double().nan_to_num(0, 0, 0).flatten().numpy()
    return np.bincount(np.arange(len(values)) % width, values, width)


def row_marks(dataset: Any, depth: int = 3) -> np.ndarray:
    """A number a row, from the columns of single values that the dataset keeps in memory.

    Labels are nearly always among them, so rows whose mark has changed are the ones worth
    reading again. The marks mean nothing in another process.
    """
    if isinstance(dataset, Subset):
        return row_marks(dataset.dataset, depth)[np.asarray(dataset.indices, np.int64)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([row_marks(part, depth) for part in dataset.datasets])
    if isinstance(dataset, list | tuple):
        return np.fromiter(map(_mark, dataset), np.int64, len(dataset))
    marks = np.zeros(len(dataset), np.int64)
    if isinstance(dataset, torch.Tensor | np.ndarray):
        return _column_marks(dataset) if dataset.shape[1:] in ((), (1,)) else marks
    if hasattr(dataset, "iloc"):
        columns = [dataset] if dataset.ndim == 1 else [column for _, column in dataset.items()]
        parts = [column.to_numpy() for column in columns]
    elif isinstance(dataset, TensorDataset):
        parts = list(dataset.tensors)
    else:
        parts = list(getattr(dataset, "__dict__", {}).values())
    for part in parts if depth else ():
        if _length(part) == len(marks):
            marks = marks * 1_000_003 + row_marks(part, depth - 1)
    return marks


def rows_to_check(marks: np.ndarray, earlier: np.ndarray | None, seed: int) -> np.ndarray:
    """A few rows whose marks have changed, and a few of all, for labels that no mark covers."""
    rng = np.random.default_rng(seed)
    changed = np.flatnonzero([] if earlier is None else marks != earlier)
    anywhere = rng.choice(len(marks), min(len(marks), CHECKED_ROWS), replace=False)
    return np.union1d(rng.permutation(changed)[:CHECKED_ROWS], anywhere)


def _length(part: Any) -> int | None:
    try:
        return len(part)
    except TypeError:
        return None


def _column_marks(column: Any) -> np.ndarray:
    if isinstance(column, torch.Tensor):
        column = column.detach().cpu().to_dense().double().numpy()
    if column.dtype.kind in "biuf":
        return column.astype(np.float64).ravel().view(np.int64)
    return row_marks(column.ravel().tolist())


def _mark(entry: Any) -> int:
    if isinstance(entry, _PLAIN):
        return hash(entry)
    if not isinstance(entry, tuple | list | Mapping) or len(entry) > 16:  # Longer ones are inputs.
        return id(entry)
    fields = entry.values() if isinstance(entry, Mapping) else entry
    return hash(tuple([field if isinstance(field, _PLAIN) else id(field) for field in fields]))
