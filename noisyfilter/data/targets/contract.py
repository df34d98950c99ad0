"""What the stages need of any kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

UNLABELED = -1
# In place of a row: no sample is written with this target, so it has to be written anew.
NO_ROW = -1

# A target as a review names it: a class or a number, or several tags or numbers.
type Name = str | tuple[str, ...]


class Targets(ABC):
    """The targets of all samples.

    Each different target has a *code*: a class, a set of tags, or a row of numbers. The stages
    hand codes on, and need not know which kind they stand for.

    Attributes:
        given: As the user wrote them.
        codes: One a sample, or ``UNLABELED``.
        values: What each code stands for, a row each.
        classes: The classes or the tags. Numbers have none.
    """

    task: ClassVar[str]
    # What an error calls a name that means nothing.
    unknown: ClassVar[str]
    given: Any
    codes: np.ndarray
    values: Any
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def names(self) -> list[str]:
        return [str(value) for value in self.classes.tolist()]

    def display_names(self, names: Sequence[str] | None) -> list[str]:
        """The data's own ``names`` for the classes, if the labels are ids into them."""
        ids = self.classes
        if names and ids.dtype.kind in "iu" and np.isin(ids, np.arange(len(names))).all():
            return [names[value] for value in ids]
        return self.names

    def differs(self, codes: np.ndarray) -> np.ndarray:
        return codes != self.codes

    def texts(self, codes: np.ndarray, names: Sequence[str]) -> np.ndarray:
        used, which = np.unique(codes, return_inverse=True)
        return np.array([as_text(self.name(code, names)) for code in used.tolist()], object)[which]

    @abstractmethod
    def take(self, rows: np.ndarray) -> Targets:
        """The targets of some rows, with codes of their own."""

    @abstractmethod
    def check(self) -> None:
        """Refuse what passes for this kind one sample at a time, but not as a whole."""

    def identity(self) -> bytes:
        """With the names, the same for every reading of the same targets."""
        return self.codes.tobytes()

    @abstractmethod
    def matches(self, other: Targets) -> bool:
        """Whether ``other`` holds the same targets in the same order."""

    @abstractmethod
    def including(self, values: Any) -> tuple[Targets, np.ndarray]:
        """The same targets, with a code for each row of ``values``; and those codes."""

    @abstractmethod
    def named(
        self, wanted: Sequence[Name], class_names: Sequence[str] | None
    ) -> tuple[Targets, list[int | None]]:
        """The same for targets by name, with None for a name that means nothing here."""

    @abstractmethod
    def name(self, code: int, names: Sequence[str]) -> Name:
        """``names`` has one for each of ``classes``."""

    @abstractmethod
    def decode(self, codes: np.ndarray) -> Any:
        """Each sample's entry of ``codes`` in the user's own type, dtype and shape."""

    def cells(self, codes: np.ndarray) -> np.ndarray:
        """The same as one plain value a sample, for a table."""
        return self.texts(codes, self.names)

    @abstractmethod
    def rows_with(self, codes: np.ndarray) -> np.ndarray:
        """For each sample, a row whose given target is its entry of ``codes``, or ``NO_ROW``."""

    def edit(self, code: int) -> dict[str, Any]:
        """For a target of ``NO_ROW``: in plain types, what ``rewritten`` needs to write it."""
        raise LookupError(f"Every target of task={self.task!r} has a row to copy it from.")

    @abstractmethod
    def class_of(self, codes: np.ndarray) -> np.ndarray:
        """The class that protects a sample by its size. Tags and numbers are all one class."""

    @abstractmethod
    def strata(self, rows: np.ndarray) -> np.ndarray:
        """For each of ``rows``, a group of like targets, from which a masked slot is refilled."""

    @abstractmethod
    def outputs(self, rows: np.ndarray) -> Any:
        """A sparse matrix for a probe to predict, with a row for each of these labelled rows."""

    def is_repeated_by(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each column, whether its values and the targets of ``rows`` match one to one."""
        _, first, codes = np.unique(self.codes[rows], return_index=True, return_inverse=True)
        distinct = (np.diff(np.sort(columns[first], axis=0).astype(float), axis=0) != 0).all(axis=0)
        return (columns == columns[first][codes]).all(axis=0) & distinct

    @abstractmethod
    def stored(self) -> dict[str, np.ndarray]:
        """Arrays from which ``restored`` makes the same targets."""

    @classmethod
    @abstractmethod
    def restored(cls, arrays: dict[str, np.ndarray]) -> Targets: ...


def as_text(name: Name) -> str:
    return name if isinstance(name, str) else "; ".join(name)
