"""Labels as users write them, and the class numbers that the stages work with."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from noisyfilter.data.targets.contract import Targets
from noisyfilter.runtime.checks import MAX_CLASSES, check_count

UNLABELED = -1
IGNORE_INDEX = -100
ONE_CLASS_EACH = "noisyfilter needs one class a sample"


@dataclass(eq=False)
class Classes(Targets):
    """One class a sample. ``codes`` are 0, 1, ... by class, or ``UNLABELED``."""

    given: np.ndarray
    codes: np.ndarray

    @classmethod
    def read(cls, labels: Any) -> "Classes":
        given = _as_array(labels)
        column = _as_column(given)
        labeled = ~_missing(column)
        codes = np.full(len(column), UNLABELED, np.int64)
        codes[labeled] = _number_classes(column[labeled])
        classes = cls(given, codes)
        classes._spellings = codes
        return classes

    def renumbered(self, codes: np.ndarray) -> "Classes":
        """With class i read as class ``codes[i]``, or as unlabeled."""
        kept = np.unique(codes[codes != UNLABELED])
        numbers = np.where(codes == UNLABELED, UNLABELED, np.searchsorted(kept, codes))
        return Classes(self.given, np.append(numbers, UNLABELED)[self.codes])

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def exemplars(self) -> np.ndarray:
        """For each class, the first row that carries it in its commonest spelling."""
        _, rows, counts = np.unique(self._spellings, return_index=True, return_counts=True)
        rows = rows[np.argsort(-counts, kind="stable")]
        codes, first = np.unique(self.codes[rows], return_index=True)
        return rows[first[codes != UNLABELED]]

    @cached_property
    def _spellings(self) -> np.ndarray:
        """The codes that the labels have before any spellings are merged."""
        return Classes.read(self.given).codes if self.given.dtype.kind in "UO" else self.codes

    @cached_property
    def column(self) -> np.ndarray:
        """One plain value a sample; for one-hot labels, the position of the one."""
        return _as_column(self.given)

    @cached_property
    def classes(self) -> np.ndarray:
        return self.column[self.exemplars]

    @cached_property
    def names(self) -> list[str]:
        return [str(value) for value in self.classes.tolist()]

    @property
    def is_minus_one_unclear(self) -> bool:
        """-1, 0 and 1 are three classes in sentiment, and two in semi-supervised learning."""
        return self.classes.tolist() == [-1, 0, 1]

    def matches(self, other: "Classes") -> bool:
        mine, theirs = Classes.read(self.given), Classes.read(other.given)
        return mine.names == theirs.names and np.array_equal(mine.codes, theirs.codes)

    def display_names(self, names: Sequence[str] | None) -> list[str]:
        """The data's own ``names`` for the classes, if the labels are ids into them."""
        ids = self.classes
        if (
            names
            and ids.dtype.kind in "iu"
            and len(ids)
            and 0 <= ids.min() <= ids.max() < len(names)
        ):
            return [names[value] for value in ids]
        return self.names

    def differs(self, codes: np.ndarray) -> np.ndarray:
        return codes != self.codes

    def show(self, code: int) -> str:
        return self.names[code]

    def rows_with(self, codes: np.ndarray) -> np.ndarray:
        """For each sample, a row whose given label is the class in ``codes``."""
        rows, changed = np.arange(len(self)), self.differs(codes)
        changed |= ~np.isin(self._spellings, self._spellings[self.exemplars])
        changed &= codes != UNLABELED
        rows[changed] = self.exemplars[codes[changed]]
        return rows

    def decode(self, codes: np.ndarray) -> np.ndarray:
        # Borrowing another row's label keeps its type, dtype and shape.
        return self.given[self.rows_with(codes)]


def folded(label: object) -> str:
    """What different spellings of one label have in common."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def as_numpy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)[()]


def _as_array(labels: Any) -> np.ndarray:
    if isinstance(labels, str | bytes | dict | set) or not hasattr(labels, "__len__"):
        raise TypeError(f"labels must be a sequence with one label a sample, got {type(labels)}")
    keeps_objects = False
    if hasattr(labels, "__array__"):
        array = np.array(as_numpy(labels))
        if array.dtype != object or array.ndim != 1:
            return array
        labels, keeps_objects = array, True
    values = list(labels)
    kinds = set(map(type, values))
    if any(issubclass(kind, torch.Tensor | np.ndarray | list | tuple | set) for kind in kinds):
        values = [np.asarray(as_numpy(value))[()] for value in values]
        kinds = set(map(type, values))
        shapes = {np.shape(value) for value in values}
        if len(shapes) > 1 or set in kinds:
            raise ValueError(f"The labels are collections of differing sizes; {ONE_CLASS_EACH}.")
        if shapes != {()}:
            return np.stack(values)
    numeric = all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds)
    # NumPy would turn the NaN in ["cat", nan] into a class called "nan".
    is_text = kinds <= {str, np.str_} and not keeps_objects
    return np.array(values, None if numeric or is_text else object)


def _as_column(given: np.ndarray) -> np.ndarray:
    if given.ndim >= 1 and all(size == 1 for size in given.shape[1:]):
        return given.reshape(len(given))
    if given.ndim != 2:
        raise ValueError(
            f"Each label has shape {given.shape[1:]}, like a segmentation mask; {ONE_CLASS_EACH}."
        )
    hot = given == 1
    if not (hot | (given == 0)).all():
        raise ValueError(
            "The labels are vectors of values other than 0 and 1, like soft, per-token or "
            f"regression targets; {ONE_CLASS_EACH}. Class ids and one-hot rows both work."
        )
    if (hot.sum(axis=1) > 1).any():
        raise ValueError(f"The labels are multi-label rows; {ONE_CLASS_EACH}.")
    return np.where(hot.any(axis=1), hot.argmax(axis=1), IGNORE_INDEX)


def _missing(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "US":
        return np.char.str_len(column) == 0
    if column.dtype == object:
        # NaN and pandas' NA are the values that do not equal themselves.
        missing = np.array([v is None or str(v == v) != "True" or v == "" for v in column], bool)
        numbers = np.array(
            [v if isinstance(v, int | float | np.number) else 0 for v in column], float
        )
    else:
        missing, numbers = np.zeros(len(column), bool), column.astype(float)
    missing |= np.isnan(numbers) | (numbers == IGNORE_INDEX)
    present = np.unique(numbers[~missing])
    fractional = present[~np.isfinite(present) | (present != present.round())]
    if len(fractional):
        raise ValueError(
            f"The labels hold values such as {fractional[0]:g}, like regression or soft targets; "
            f"{ONE_CLASS_EACH}. If they are classes, pass them as integers or strings."
        )
    # -1 is a class in a signed scale; beside class ids it means "no label". In {-1, 0, 1} it may
    # be either, and counts as a class until the features have been asked.
    if len(present) and present[0] == -1 and present.tolist() not in ([-1, 1], [-1, 0, 1]):
        missing |= numbers == -1
    return missing


def _number_classes(column: np.ndarray) -> np.ndarray:
    if column.dtype != object:
        return np.unique(column, return_inverse=True)[1]

    def numbers_then_text(value: Any) -> tuple[Any, str]:
        return (value, "") if isinstance(value, int | float | np.number) else (np.inf, str(value))

    codes = {value: code for code, value in enumerate(sorted(set(column), key=numbers_then_text))}
    return np.array([codes[value] for value in column], np.int64)


def check_are_classes(labels: Classes) -> None:
    """Refuse whole-number regression targets and ids, which pass for classes one at a time."""
    labeled = int((labels.codes != UNLABELED).sum())
    if labeled >= 50 and len(labels.classes) > labeled / 2:
        raise ValueError(
            f"{labeled} samples have {len(labels.classes)} different labels, like regression "
            "targets or ids; noisyfilter needs classes with several samples each."
        )
    check_count("The number of classes", len(labels.classes), 0, MAX_CLASSES)
