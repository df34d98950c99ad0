"""The dataset wrapper: which sample each slot serves, and under which label."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset

from noisyfilter.data.items import LabelKey, fetch, is_item_list, label_of, with_label
from noisyfilter.data.targets import NO_ROW
from noisyfilter.data.targets.rewriting import rewritten
from noisyfilter.runtime.checks import MAX_SAMPLES, check_count
from noisyfilter.runtime.isolation import own_randomness
from noisyfilter.training.corrections import Corrections
from noisyfilter.training.reminder import Reminder

# Through these, a loader would checkpoint the wrapped dataset on every batch.
_NOT_FORWARDED = ("state_dict", "load_state_dict", "dataset")
# Deep copies that have no filter of their own, and serve the decisions of the original's.
_COPIES: WeakSet[FilteredDataset] = WeakSet()


class FilteredDataset(Dataset[Any]):
    """Wraps a map-style dataset, so that a :class:`NoiseFilter` can mask and relabel samples.

    The length never changes: a masked slot serves a kept sample with a like given target. The
    wrapped dataset, ``.dataset``, is never written to, and its attributes stay reachable.
    It serves the decisions of one filter: the one that was last made or stepped on it.

    Args:
        dataset: Its items are tuples, lists or dicts with an input and a label.
        label: The label's position or key. By default position 1, or ``label`` or ``labels``.
        ids: A stable key for each sample, by which a review names it.

    >>> FilteredDataset([("a", 0), ("b", 1)])[1]
    ('b', 1)
    """

    def __init__(
        self, dataset: Any, *, label: LabelKey = None, ids: Iterable[Any] | None = None
    ) -> None:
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
        self._label_key, self._ids = label, None if ids is None else _keys(ids, len(dataset))
        self.dataset = dataset

    def __len__(self) -> int:
        if len(self.dataset) != len(self._sources):
            self._allocate()
        return len(self._sources)

    def __getitem__(self, index: Any) -> Any:
        try:
            row = self._sources[index]
        except TypeError:
            if np.ndim(index) == 1:
                return self._batch(index)
            raise TypeError(
                f"FilteredDataset takes an integer or a list of them, got {type(index).__name__}. "
                "Read columns or slices from the wrapped dataset, `.dataset`."
            ) from None
        return self._labeled(self.dataset[row], row)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        rows, label_rows = self._rows(indices), self._label_rows
        items = zip(fetch(self.dataset, rows), rows, strict=True)
        return [item if label_rows[row] == row else self._labeled(item, row) for item, row in items]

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
        if name == "dataset":
            self._allocate()

    def __copy__(self) -> FilteredDataset:
        """A wrapper of a copy of the dataset. No filter trains on it, so it serves as given."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin.dataset = copy.copy(self.dataset)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sources": None, "_label_rows": None, "_labels": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._attach()
        _COPIES.add(self)

    def _allocate(self) -> None:
        # Row 0: the sample that each slot serves. Row 1: the sample whose label each sample
        # takes, or if negative, the complement of its place among the corrections. Keyed like
        # this, a worker that reads during a write still gets a matching pair.
        self._plan = torch.from_numpy(np.tile(np.arange(len(self.dataset)), (2, 1)))
        self._reminder, self._owner = Reminder(len(self.dataset)), ""
        self._corrections = Corrections()
        self._attach()

    def _attach(self) -> None:
        # Only writes to shared memory reach persistent workers. A memoryview reads plain ints
        # from it far faster than indexing the tensor does.
        self._plan.share_memory_()
        self._sources, self._label_rows = (row.data for row in self._plan.numpy())
        self._labels: dict[int, Any] = {}

    def _rows(self, indices: Sequence[int]) -> list[int]:
        rows = [self._sources[index] for index in indices]
        if rows:
            self._reminder.count(rows[0], len(rows))
        return rows

    def _labeled(self, item: Any, row: int) -> Any:
        label_row = self._label_rows[row]
        if label_row == row:
            return item
        if label_row < 0:
            label = rewritten(label_of(item, self._label_key), self._corrections[~label_row])
            return with_label(item, self._label_key, label)
        if label_row not in self._labels:
            with own_randomness(0):  # An extra read must not shift the augmentation's draws.
                self._labels[label_row] = label_of(self.dataset[label_row], self._label_key)
        return with_label(item, self._label_key, self._labels[label_row])

    def _batch(self, indices: Sequence[int]) -> Any:
        """What the dataset gives for a list of rows: a list of items, or a batch of columns."""
        rows = self._rows(indices)
        batch = self.dataset[rows]
        label_rows = [self._label_rows[row] for row in rows]
        if label_rows == rows:
            return batch
        key, listed = self._label_key, is_item_list(batch, len(rows))
        labels = [label_of(item, key) for item in batch] if listed else label_of(batch, key)
        labels = labels.clone() if isinstance(labels, torch.Tensor) else copy.copy(labels)
        for place, (row, label_row) in enumerate(zip(rows, label_rows, strict=True)):
            if label_row < 0:
                labels[place] = rewritten(labels[place], self._corrections[~label_row])
            elif label_row != row:
                labels[place] = self._batch_label(label_row, listed)
        if listed:
            return [with_label(item, key, label) for item, label in zip(batch, labels, strict=True)]
        return with_label(batch, key, labels)

    def _batch_label(self, row: int, listed: bool) -> Any:
        if ~row not in self._labels:  # Apart from an item's label, which may have another type.
            with own_randomness(0):
                batch, key = self.dataset[[row]], self._label_key
            self._labels[~row] = label_of(batch[0], key) if listed else label_of(batch, key)[0]
        return self._labels[~row]

    def _hand_to(self, owner: str) -> None:
        """Withdraw the last filter's decisions, here and from the copies that were made of them."""
        copies = [] if self in _COPIES else [c for c in _COPIES if c._owner == self._owner]
        for dataset in (self, *copies):
            dataset._plan.numpy()[:] = np.arange(len(dataset._sources))
            dataset._labels.clear()
        _COPIES.discard(self)
        self._owner = owner

    def _serve(
        self,
        slots: np.ndarray,
        sources: np.ndarray,
        label_rows: np.ndarray,
        edits: list[dict[str, Any]],
    ) -> None:
        """``edits`` has an entry for each of ``label_rows`` that is ``NO_ROW``."""
        label_rows = label_rows.copy()
        label_rows[label_rows == NO_ROW] = [~place for place in self._corrections.add(edits)]
        self._plan.numpy()[:, slots] = sources, label_rows


def _keys(ids: Any, samples: int) -> list[str]:
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise TypeError(f"ids must be a sequence with one key a sample, got {ids!r}.")
    keys = [str(key) for key in (ids.tolist() if hasattr(ids, "tolist") else ids)]
    if len(keys) != samples:
        raise ValueError(f"ids must have one key a sample, got {len(keys)} for {samples} samples.")
    if len(set(keys)) < samples:
        [(key, count)] = Counter(keys).most_common(1)
        raise ValueError(f"ids must be unique, but {key!r} names {count} samples.")
    return keys
