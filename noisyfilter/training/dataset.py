"""The dataset wrapper: which sample each slot serves, and under which label."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset

from noisyfilter.data.items import LabelKey, fetch, label_of, with_label
from noisyfilter.runtime.checks import MAX_SAMPLES, check_count
from noisyfilter.runtime.isolation import own_randomness

# Through these, a loader would checkpoint the wrapped dataset on every batch.
_NOT_FORWARDED = ("state_dict", "load_state_dict", "dataset")


class FilteredDataset(Dataset[Any]):
    """Wraps a map-style dataset, so that a :class:`NoiseFilter` can mask and relabel samples.

    The length never changes: a masked slot serves a kept sample of the same given class. The
    wrapped dataset, ``.dataset``, is never written to, and its attributes stay reachable.

    Args:
        dataset: Its items are tuples, lists or dicts with an input and one class label.
        label: The label's position or key. By default position 1, or ``label`` or ``labels``.

    >>> FilteredDataset([("a", 0), ("b", 1)])[1]
    ('b', 1)
    """

    def __init__(self, dataset: Any, *, label: LabelKey = None) -> None:
        indexable = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        if isinstance(dataset, IterableDataset) or not indexable:
            raise TypeError(
                "FilteredDataset needs a map-style dataset, with __getitem__ and __len__, because "
                f"decisions are kept by index; got {type(dataset).__name__}. Give an iterable "
                "dataset those two methods, or collect its items in a list."
            )
        if isinstance(dataset, FilteredDataset):
            raise TypeError("This dataset is a FilteredDataset already; wrap it only once.")
        check_count("The number of samples", len(dataset), 0, MAX_SAMPLES)
        self.dataset = dataset
        self._label_key = label
        # Row 0: the sample that each slot serves. Row 1: the sample whose label each sample
        # takes. Keyed like this, a worker that reads during a write still gets a matching pair.
        self._plan = torch.from_numpy(np.tile(np.arange(len(dataset)), (2, 1)))
        self._attach()

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: int) -> Any:
        try:
            row = self._sources[index]
        except TypeError:
            raise TypeError(
                f"FilteredDataset takes one integer index, got {type(index).__name__}. "
                "Read columns or slices from the wrapped dataset, `.dataset`."
            ) from None
        return self._labeled(self.dataset[row], row)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        rows = [self._sources[index] for index in indices]
        return list(map(self._labeled, fetch(self.dataset, rows), rows))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _NOT_FORWARDED:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # `wrapped.transform = ...` would otherwise succeed, and change nothing.
        is_theirs = name != "dataset" and not name.startswith("_") and hasattr(self.dataset, name)
        if is_theirs:
            setattr(self.dataset, name, value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sources": None, "_label_rows": None, "_labels": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._attach()

    def _attach(self) -> None:
        # Only writes to shared memory reach persistent workers. A memoryview reads plain ints
        # from it far faster than indexing the tensor does.
        self._plan.share_memory_()
        self._sources, self._label_rows = (row.data for row in self._plan.numpy())
        self._labels: dict[int, Any] = {}

    def _labeled(self, item: Any, row: int) -> Any:
        label_row = self._label_rows[row]
        if label_row == row:
            return item
        if label_row not in self._labels:
            with own_randomness(0):  # An extra read must not shift the augmentation's draws.
                self._labels[label_row] = label_of(self.dataset[label_row], self._label_key)
        return with_label(item, self._label_key, self._labels[label_row])

    def _serve(self, slots: np.ndarray, sources: np.ndarray, label_rows: np.ndarray) -> None:
        self._plan.numpy()[:, slots] = sources, label_rows
