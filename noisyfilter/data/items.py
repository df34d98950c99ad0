"""Finding the input and the label in a dataset's item or a collated batch."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

from noisyfilter.data.targets.arrays import as_numpy

type LabelKey = int | str | None
DEFAULT_KEYS = ("label", "labels")


def label_key(item: Any, label: LabelKey) -> int | str:
    """Where ``item`` keeps its label, given the user's ``label=`` argument."""
    if isinstance(item, Mapping):
        for key in DEFAULT_KEYS if label is None else (label,):
            if key in item:
                return key
        found = f"its keys are {list(item)}"
    elif isinstance(item, tuple | list):
        fields = getattr(item, "_fields", ())
        position = 1 if label is None else fields.index(label) if label in fields else label
        if isinstance(position, int) and len(item) > 1 and -len(item) <= position < len(item):
            return position % len(item)
        found = f"it has the fields {list(fields)}" if fields else f"it has {len(item)} field(s)"
    else:
        found = f"it is a {type(item).__name__}, not a tuple, list or dict"
    raise ValueError(
        f"Found no input and label in the dataset's item with label={label!r}: {found}. "
        "Name the label's position or key with FilteredDataset(dataset, label=...)."
    )


def label_of(item: Any, label: LabelKey) -> Any:
    return item[label_key(item, label)]


def input_of(item: Any, key: int | str) -> Any:
    """A sequence's first field beside the label, or a mapping's other entries."""
    if isinstance(item, Mapping):
        # Collators rename "label" to "labels".
        return {name: item[name] for name in item if name != key and name not in DEFAULT_KEYS}
    if isinstance(item, tuple | list):
        return item[1 if key == 0 else 0]
    return item


def with_label(item: Any, label: LabelKey, value: Any) -> Any:
    """A copy of ``item`` with another label; the dataset may be holding the original."""
    key: Any = label_key(item, label)
    if isinstance(item, tuple):
        fields = (*item[:key], value, *item[key + 1 :])
        return getattr(item, "_make", type(item))(fields)
    changed = copy.copy(item)
    changed[key] = value
    return changed


@dataclass(frozen=True)
class TensorItems:
    """Some items of a ``TensorDataset``, whose fields can be had without taking them apart."""

    tensors: Sequence[torch.Tensor]
    rows: list[int]

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        return zip(*map(self._entries, self.tensors), strict=True)

    def field(self, key: Any) -> torch.Tensor:
        return self._taken(self.tensors[key].detach()).contiguous()

    def _taken(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor[torch.from_numpy(np.array(self.rows))]

    def _entries(self, tensor: torch.Tensor) -> Sequence[torch.Tensor]:
        # Single values are cheaper to copy together than to index one by one.
        if tensor.ndim == 1:
            return self._taken(tensor).unbind()
        return [tensor[row] for row in self.rows]


type Items = list[Any] | TensorItems


def fetch(dataset: Any, rows: list[int]) -> Items:
    """Items, through the dataset's batched read where it has one, as DataLoader does."""
    if type(dataset) is Subset:
        return fetch(dataset.dataset, [dataset.indices[row] for row in rows])
    if type(dataset) is TensorDataset and rows and all(map(_is_plain, dataset.tensors)):
        return TensorItems(dataset.tensors, rows)
    batched = getattr(dataset, "__getitems__", None)
    items = batched(rows) if batched else None
    return items if isinstance(items, list) else [dataset[row] for row in rows]


def _is_plain(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_nested


def labels_of(items: Items, label: LabelKey) -> list[Any]:
    """In NumPy, since a tensor sent from a worker holds a file descriptor open."""
    if isinstance(items, TensorItems):
        return list(as_numpy(items.field(label_key(items.tensors, label))))
    return [as_numpy(label_of(item, label)) for item in items]


def inputs_of(items: Items, label: LabelKey) -> Any:
    """A list, or one tensor if they are stacked already."""
    if isinstance(items, TensorItems):
        return items.field(input_of((0, 1), label_key(items.tensors, label)))
    key = label_key(items[0], label)
    return [input_of(item, key) for item in items]


def is_item_list(batch: Any, size: int) -> bool:
    """Whether a dataset answered ``size`` rows with an item each, as opposed to columns."""
    return isinstance(batch, list) and len(batch) == size and isinstance(batch[0], tuple | Mapping)


@dataclass(frozen=True)
class Unbatched:
    """The single items of a dataset that is indexed with lists of rows."""

    dataset: Any

    def __getitem__(self, row: int) -> Any:
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: list[int]) -> list[Any]:
        batch = self.dataset[rows]
        if is_item_list(batch, len(rows)):
            return batch
        return [_item(batch, place) for place in range(len(rows))]


def _item(batch: Any, place: int) -> Any:
    def entry(column: Any) -> Any:
        return _item(column, place) if isinstance(column, Mapping) else column[place]

    if isinstance(batch, Mapping):
        return {name: entry(column) for name, column in batch.items()}
    return getattr(batch, "_make", tuple)(map(entry, batch))
