"""What tags and numbers share: a table of values that grows with suggestions and verdicts."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from noisyfilter.data.targets.contract import NO_ROW, UNLABELED, Name, Targets


def multipliers(count: int) -> np.ndarray:
    """A random odd number for each column. A row's sum of products is its hash."""
    return np.random.default_rng(0).bit_generator.random_raw(count) | np.uint64(1)


class Tabulated(Targets):
    @abstractmethod
    def _hashes(self, values: Any) -> np.ndarray:
        """A uint64 a row, the same for equal targets."""

    @abstractmethod
    def _joined(self, first: Any, second: Any) -> Any: ...

    @abstractmethod
    def _parsed(self, wanted: Sequence[Name], names: Sequence[str]) -> tuple[Any, np.ndarray]:
        """A row of values for each name, and whether the name could be read."""

    def _tabulate(self, values: Any, labeled: np.ndarray) -> None:
        rows = np.flatnonzero(labeled)
        _, first, codes = np.unique(self._hashes(values)[rows], True, True)
        self.values, self.codes = values[rows[first]], np.full(len(labeled), UNLABELED)
        self.codes[rows] = codes

    def including(self, values: Any) -> tuple[Targets, np.ndarray]:
        known = self.values.shape[0]
        hashes = np.concatenate([self._hashes(self.values), self._hashes(values)])
        _, first, which = np.unique(hashes, True, True)
        new = first >= known
        codes = np.where(new, known + new.cumsum() - 1, first)
        grown = copy.copy(self)
        grown.values = self._joined(self.values, values[first[new] - known])
        return grown, codes[which[known:]]

    def named(
        self, wanted: Sequence[Name], class_names: Sequence[str] | None
    ) -> tuple[Targets, list[int | None]]:
        values, readable = self._parsed(wanted, self.display_names(class_names))
        grown, codes = self.including(values)
        return grown, [int(c) if ok else None for c, ok in zip(codes, readable, strict=True)]

    def identity(self) -> bytes:
        return np.append(self._hashes(self.values), np.uint64(0))[self.codes].tobytes()

    def matches(self, other: Targets) -> bool:
        return (other.task, other.names, other.identity()) == (
            self.task,
            self.names,
            self.identity(),
        )

    def check(self) -> None:
        return

    def rows_with(self, codes: np.ndarray) -> np.ndarray:
        return np.where(self.differs(codes), NO_ROW, np.arange(len(self)))

    def class_of(self, codes: np.ndarray) -> np.ndarray:
        return np.minimum(codes, 0)
