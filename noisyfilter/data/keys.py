"""What names each sample in a review: a key, and a fingerprint of its content."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

import numpy as np

from noisyfilter.data.columns import Column, folded_name
from noisyfilter.data.targets.arrays import as_numpy, is_absent
from noisyfilter.runtime.console import progress
from noisyfilter.runtime.extras import require
from noisyfilter.runtime.storage import digest

ROW, PATH, ID = "row", "path", "id"
NO_FINGERPRINT = 0


@dataclass(frozen=True, eq=False)
class Keys:
    """One key a sample.

    An id belongs to its sample for good. A row or a path may pass to another sample, so those
    come with a fingerprint where the data has one.

    Attributes:
        kind: ``ROW``, ``PATH``, ``ID``, or the column that the ids are from.
        names: The keys, or None for rows.
        content: What the fingerprints are made of. Only those of equal content compare.
        fingerprint: From rows to their fingerprints, as uint64.
        class_names: The data's own names for class ids 0, 1, ...
    """

    size: int
    kind: str = ROW
    names: Sequence[str] | None = None
    content: str = ""
    fingerprint: Callable[[np.ndarray], np.ndarray] | None = None
    class_names: Sequence[str] | None = None

    @classmethod
    def of_files(cls, paths: Sequence[str], root: str | None = None) -> Keys:
        """By path under ``root``, which by default is the folder that holds them all."""
        paths = [os.path.abspath(path) for path in paths]
        root = root or os.path.commonpath([os.path.dirname(path) for path in paths])
        start = len(os.path.join(root, ""))
        names = [path[start:].replace(os.sep, "/") for path in paths]
        if len(set(names)) < len(names):  # Several samples come from one file.
            return cls(len(paths))
        return cls(len(paths), PATH, names, "file", partial(_of_files, paths))

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> Keys:
        return cls(len(texts), content="text", fingerprint=partial(_of_texts, texts))

    @classmethod
    def of_columns(cls, columns: list[Column], header: Iterable[Any], size: int) -> Keys:
        """By the cells' values, so that a spreadsheet may sort the rows and save them again."""
        names = "\n".join(sorted(filter(None, map(folded_name, header))))
        content = f"columns {digest(_encoded(names))[:8]}"
        return cls(size, content=content, fingerprint=partial(_of_columns, columns))

    def __getitem__(self, row: int) -> str:
        return str(row) if self.names is None else self.names[row]

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names or ())}

    def row_of(self, key: str) -> int | None:
        if self.names is not None:
            return self._rows.get(key)
        return int(key) if key.isdecimal() and int(key) < self.size else None

    @cached_property
    def fingerprints(self) -> np.ndarray:
        if self.fingerprint is None:
            return np.full(self.size, NO_FINGERPRINT, np.uint64)
        return self.fingerprint(np.arange(self.size))

    @cached_property
    def copies(self) -> np.ndarray:
        """How many samples have each sample's fingerprint."""
        _, groups, sizes = np.unique(self.fingerprints, return_inverse=True, return_counts=True)
        return np.where(self.fingerprints == NO_FINGERPRINT, 1, sizes[groups])


def read_ids(ids: Any, size: int, argument: str = "ids") -> list[str]:
    names = as_texts(ids, size, argument)
    if "" in names:
        raise ValueError(f"{argument} must name every sample; row {names.index('')} has no id.")
    if len(set(names)) < size:
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"{argument} must all differ, but {name!r} occurs {count} times.")
    return names


def as_texts(values: Any, size: int, argument: str) -> list[str]:
    """One text a sample, which is empty for a missing value."""
    if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != size:
        got = f"{len(values)} entries" if isinstance(values, list | np.ndarray) else type(values)
        raise ValueError(f"{argument} must have one entry for each of {size} samples, got {got}.")
    values = as_numpy(values)
    return [_text(value) for value in (values.tolist() if hasattr(values, "tolist") else values)]


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, PurePath):
        return value.as_posix()
    if is_absent(value):
        return ""
    # One empty cell turns a column of whole numbers into floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _hashed(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


def _of_file(path: str) -> int:
    try:
        with open(path, "rb") as file:
            return _hashed(file.read())
    except OSError:
        return NO_FINGERPRINT


def _of_files(paths: Sequence[str], rows: np.ndarray) -> np.ndarray:
    with ThreadPoolExecutor() as pool:
        hashes = pool.map(_of_file, [paths[row] for row in rows])
        return np.array(list(progress(hashes, "Fingerprinting files", len(rows))), np.uint64)


def _of_texts(texts: Sequence[str], rows: np.ndarray) -> np.ndarray:
    return np.array([_hashed(_encoded(texts[row])) for row in rows], np.uint64)


def _of_columns(columns: list[Column], rows: np.ndarray) -> np.ndarray:
    mix, hashes = require("pandas.util", "report").hash_array, np.zeros(len(rows), np.uint64)
    for column in columns:
        values = column.values[rows]
        if column.kind == "numbers":
            # To twelve digits, which survive any program's printing and parsing.
            bits = (values + 0.0).view(np.uint64)
            cells = (bits + np.uint64(1 << 11)) >> np.uint64(12)
            present = ~np.isnan(values)
        else:
            levels, present = column.levels.tolist(), values >= 0
            cells = _of_texts(levels, np.arange(len(levels)))[values]
        # A sum, so that neither the order of the columns nor an empty one matters.
        hashes += mix(cells ^ np.uint64(_hashed(_encoded(folded_name(column.name))))) * present
    return hashes
