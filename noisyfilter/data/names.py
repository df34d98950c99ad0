"""File paths and class names, for the datasets that know them."""

from bisect import bisect_right
from collections.abc import Mapping
from os import PathLike
from typing import Any

from torch.utils.data import ConcatDataset, Subset

# ImageFolder and its relatives, other torchvision datasets, and common hand-written ones.
_ATTRIBUTES = ("samples", "_samples", "_image_files", "_images", "paths", "image_paths", "files")


def file_paths(dataset: Any, rows: list[int]) -> list[str] | None:
    if isinstance(dataset, Subset):
        return file_paths(dataset.dataset, [int(dataset.indices[row]) for row in rows])
    if isinstance(dataset, ConcatDataset):
        starts, paths = [0, *dataset.cumulative_sizes], []
        for row in rows:
            part = bisect_right(starts, row) - 1
            found = file_paths(dataset.datasets[part], [row - starts[part]])
            if found is None:
                return None
            paths += found
        return paths
    for attribute in _ATTRIBUTES:
        entries = getattr(dataset, attribute, None)
        if isinstance(entries, list | tuple) and len(entries) == len(dataset):
            chosen = [entries[row] for row in rows]
            chosen = [entry[0] if isinstance(entry, tuple) else entry for entry in chosen]
            if all(isinstance(entry, str | PathLike) for entry in chosen):
                return [str(entry) for entry in chosen]
    return None


def class_names(dataset: Any, label: object) -> list[str] | None:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if getattr(dataset, "target_transform", None) is not None:
        return None  # The ids may no longer be the ones that were named.
    names = getattr(dataset, "classes", None)
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):  # Hugging Face
        names = getattr(features.get(label or "label") or features.get("labels"), "names", None)
    return [str(name) for name in names] if isinstance(names, list | tuple) else None
