"""Labels as users write them, and the class numbers that the stages work with."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import scipy.sparse

from noisyfilter.data.targets.arrays import (
    COLLECTIONS,
    IGNORE_INDEX,
    as_array,
    is_absent,
    is_column,
    is_number,
)
from noisyfilter.data.targets.contract import UNLABELED, Name, Targets
from noisyfilter.runtime.checks import MAX_CLASSES, check_count

ONE_CLASS_EACH = "task='multiclass' needs one class a sample"
# Wide enough for probabilities that were rounded, or computed in half precision.
SUM_TOLERANCE = 0.05


@dataclass(eq=False)
class Classes(Targets):
    """One class a sample. ``codes`` are 0, 1, ... by class, or ``UNLABELED``."""

    task, unknown = "multiclass", "the unknown class"
    given: np.ndarray
    codes: np.ndarray

    @classmethod
    def read(cls, labels: Any) -> Classes:
        given = as_array(labels)
        given = given.toarray() if scipy.sparse.issparse(given) else given.copy()
        column = _as_column(given)
        labeled = ~_missing(column)
        codes = np.full(len(column), UNLABELED, np.int64)
        codes[labeled] = number_classes(column[labeled])
        classes = cls(given, codes)
        classes._spellings = codes
        return classes

    def take(self, rows: np.ndarray) -> Classes:
        return Classes.read(self.given[rows])

    def check(self) -> None:
        labeled = int((self.codes != UNLABELED).sum())
        if labeled >= 50 and len(self.classes) > labeled / 2:
            raise ValueError(
                f"{labeled} samples have {len(self.classes)} different labels, like regression "
                "targets or ids, and classes need several samples each. For measurements, pass "
                "task='regression', or for scan, --task regression."
            )
        check_count("The number of classes", len(self.classes), 0, MAX_CLASSES)

    def renumbered(self, codes: np.ndarray) -> Classes:
        """With class i read as class ``codes[i]``, or as unlabeled."""
        kept = np.unique(codes[codes != UNLABELED])
        numbers = np.where(codes == UNLABELED, UNLABELED, np.searchsorted(kept, codes))
        return Classes(self.given, np.append(numbers, UNLABELED)[self.codes])

    @cached_property
    def exemplars(self) -> np.ndarray:
        """For each class, the first row with it in its commonest spelling, or most firmly."""
        if not is_column(self.given):
            rows = np.argsort(-self.given.max(axis=1).astype(float), kind="stable")
            return rows[_first_of_each(self.codes[rows])]
        _, rows, counts = np.unique(self._spellings, return_index=True, return_counts=True)
        rows = rows[np.argsort(-counts, kind="stable")]
        return rows[_first_of_each(self.codes[rows])]

    @cached_property
    def _spellings(self) -> np.ndarray:
        """The codes that the labels have before any spellings are merged."""
        return Classes.read(self.given).codes if self.given.dtype.kind in "UO" else self.codes

    @cached_property
    def column(self) -> np.ndarray:
        """One plain value a sample; for one-hot or soft labels, the leading position."""
        return _as_column(self.given)

    @cached_property
    def classes(self) -> np.ndarray:  # type: ignore[override]
        return self.column[self.exemplars]

    @property
    def values(self) -> np.ndarray:
        return np.arange(len(self.classes))

    @property
    def is_minus_one_unclear(self) -> bool:
        """-1, 0 and 1 are three classes in sentiment, and two in semi-supervised learning."""
        return self.classes.tolist() == [-1, 0, 1]

    def matches(self, other: Targets) -> bool:
        if not isinstance(other, Classes):
            return False
        mine, theirs = Classes.read(self.given), Classes.read(other.given)
        return mine.names == theirs.names and np.array_equal(mine.codes, theirs.codes)

    def including(self, values: np.ndarray) -> tuple[Targets, np.ndarray]:
        return self, values

    def named(
        self, wanted: Sequence[Name], class_names: Sequence[str] | None
    ) -> tuple[Targets, list[int | None]]:
        names = self.display_names(class_names)
        codes: dict[Name, int] = {folded(name): code for code, name in enumerate(self.names)}
        codes |= {folded(name): code for code, name in enumerate(names)}
        codes |= {name: code for code, name in enumerate(names)}
        return self, [codes.get(name, codes.get(folded(name))) for name in wanted]

    def name(self, code: int, names: Sequence[str]) -> Name:
        return "" if code == UNLABELED else names[code]

    def rows_with(self, codes: np.ndarray) -> np.ndarray:
        rows, changed = np.arange(len(self)), self.differs(codes)
        changed |= ~np.isin(self._spellings, self._spellings[self.exemplars])
        changed &= codes != UNLABELED
        rows[changed] = self.exemplars[codes[changed]]
        return rows

    def decode(self, codes: np.ndarray) -> np.ndarray:
        # Borrowing another row's label keeps its type, dtype and shape.
        return self.given[self.rows_with(codes)]

    def cells(self, codes: np.ndarray) -> np.ndarray:
        return self.column if codes is self.codes else self.column[self.rows_with(codes)]

    def class_of(self, codes: np.ndarray) -> np.ndarray:
        return codes

    def strata(self, rows: np.ndarray) -> np.ndarray:
        return self.codes[rows]

    def outputs(self, rows: np.ndarray) -> Any:
        return one_hot(np.unique(self.codes[rows], return_inverse=True)[1])

    def stored(self) -> dict[str, np.ndarray]:
        return {"given": self.given, "codes": self.codes}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray]) -> Classes:
        return cls(arrays["given"], arrays["codes"])


def one_hot(codes: np.ndarray) -> Any:
    entries = np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)
    return scipy.sparse.csr_array(entries, (len(codes), codes.max(initial=0) + 1))


def folded(label: object) -> str:
    """What different spellings of one label have in common."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def are_distributions(matrix: np.ndarray) -> bool:
    """Whether each row sums to 1, or is empty, as soft and smoothed labels do."""
    sums = matrix.sum(axis=1, dtype=float)
    return not (matrix < 0).any() and not (np.abs(sums[sums > 0] - 1) > SUM_TOLERANCE).any()


def _first_of_each(codes: np.ndarray) -> np.ndarray:
    present, first = np.unique(codes, return_index=True)
    return first[present != UNLABELED]


def _as_column(given: np.ndarray) -> np.ndarray:
    if is_column(given):
        if given.dtype == object and any(isinstance(v, COLLECTIONS) for v in given.flat):
            raise ValueError(f"The labels are collections of differing sizes; {ONE_CLASS_EACH}.")
        return given.reshape(len(given))
    if given.ndim != 2:
        raise ValueError(
            f"Each label has shape {given.shape[1:]}, like a segmentation mask; noisyfilter needs "
            "a class, a set of tags, or a row of numbers a sample."
        )
    if given.dtype.kind not in "biuf":
        raise ValueError(f"The labels are rows of {given.dtype}; {ONE_CLASS_EACH}.")
    leads = given == given.max(axis=1, keepdims=True)
    # Where no class leads, as in a row of zeros, there is no label to judge.
    leaders = np.count_nonzero(leads, axis=1)
    if (given[leads & (leaders > 1)[:, None]] >= 1).any():
        raise ValueError(f"The labels are multi-label rows; {ONE_CLASS_EACH}.")
    return np.where(leaders == 1, leads.argmax(axis=1), IGNORE_INDEX)


def _missing(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "US":
        return np.char.str_len(column) == 0
    if column.dtype == object:
        missing = np.array([is_absent(v) or v == "" for v in column], bool)
        numbers = np.array([v if is_number(v) else 0 for v in column], float)
    else:
        missing, numbers = np.zeros(len(column), bool), column.astype(float)
    missing |= np.isnan(numbers) | (numbers == IGNORE_INDEX)
    present = np.unique(numbers[~missing])
    if np.isinf(present).any():
        raise ValueError("The labels hold infinity. Write NaN or None for no label.")
    # -1 is a class in a signed scale; beside class ids it means "no label". In {-1, 0, 1} it may
    # be either, and counts as a class until the features have been asked.
    if len(present) and present[0] == -1 and present.tolist() not in ([-1, 1], [-1, 0, 1]):
        missing |= numbers == -1
    return missing


def number_classes(column: np.ndarray) -> np.ndarray:
    if column.dtype != object:
        return np.unique(column, return_inverse=True)[1]

    def numbers_then_text(value: Any) -> tuple[Any, str]:
        return (value, "") if isinstance(value, int | float | np.number) else (np.inf, str(value))

    codes = {value: code for code, value in enumerate(sorted(set(column), key=numbers_then_text))}
    return np.array([codes[value] for value in column], np.int64)
