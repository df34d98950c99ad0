"""Multi-label targets: a set of tags a sample. Memory follows the tags that are present."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
lazy import scipy.sparse

from noisyfilter.data.targets.classes import folded
from noisyfilter.data.targets.contract import UNLABELED, Name
from noisyfilter.data.targets.delimited import DELIMITERS, split
from noisyfilter.data.targets.tabulated import Tabulated, multipliers
from noisyfilter.runtime.checks import MAX_CLASSES, check_count


class Tags(Tabulated):
    """``values`` is a sparse (codes, tags) matrix. Subclasses know how the user wrote them."""

    task, unknown = "multilabel", "an unknown tag among"
    is_sparse = False

    @property
    def given(self) -> Any:
        return self.decode(self.codes)

    def matrix(self, codes: np.ndarray) -> Any:
        """Sparse, with a row for each code. An unlabeled sample has no tags."""
        empty = scipy.sparse.csr_array((1, len(self.classes)), dtype=bool)
        return self._joined(self.values, empty)[codes]

    def take(self, rows: np.ndarray) -> Tags:
        part = copy.copy(self)
        part.codes = self.codes[rows]
        return part

    def check(self) -> None:
        check_count("The number of tags", len(self.classes), 0, MAX_CLASSES)

    def _hashes(self, values: Any) -> np.ndarray:
        sums = np.append(np.uint64(0), multipliers(values.shape[1])[values.indices].cumsum())
        return np.diff(sums[values.indptr])

    def _joined(self, first: Any, second: Any) -> Any:
        return scipy.sparse.vstack([first, second], "csr", bool)

    def _parsed(self, wanted: Sequence[Name], names: Sequence[str]) -> tuple[Any, np.ndarray]:
        columns = {folded(name): tag for tag, name in enumerate(self.names)}
        columns |= {folded(name): tag for tag, name in enumerate(names)}
        columns |= {name: tag for tag, name in enumerate(names)}

        def found(name: Name) -> list[int | None]:
            if isinstance(name, str):
                style = next((mark for mark in DELIMITERS if mark in name), DELIMITERS[0])
                name = (name,) if name in columns else tuple(split(name, style))
            return [columns.get(tag, columns.get(folded(tag))) for tag in name]

        rows = [found(name) for name in wanted]
        known = [[tag for tag in row if tag is not None] for row in rows]
        matrix = tag_matrix(list(chain(*known)), list(map(len, known)), len(self.classes))
        return matrix, np.array([None not in row for row in rows], bool)

    def tags_of(self, code: int) -> list[int]:
        start, stop = self.values.indptr[code : code + 2] if code != UNLABELED else (0, 0)
        return sorted(self.values.indices[start:stop].tolist())

    def name(self, code: int, names: Sequence[str]) -> Name:
        return tuple(names[tag] for tag in self.tags_of(code))

    def strata(self, rows: np.ndarray) -> np.ndarray:
        """By each sample's rarest tag."""
        matrix = self.matrix(self.codes[rows])
        rarity = 1 + (-matrix.sum(axis=0)).argsort(kind="stable").argsort()
        rarest = scipy.sparse.csr_array(
            (rarity[matrix.indices], matrix.indices, matrix.indptr), matrix.shape
        )
        return np.where(self.codes[rows] < 0, UNLABELED, rarest.max(axis=1).toarray().ravel())

    def outputs(self, rows: np.ndarray) -> Any:
        matrix = self.matrix(self.codes[rows]).astype(np.float32)
        return matrix[:, np.unique(matrix.indices)]

    def is_repeated_by(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Sets that seldom repeat would match any column of measurements one to one."""
        repeat = 2 * len(np.unique(self.codes[rows])) <= len(rows)
        return super().is_repeated_by(columns, rows) & repeat

    def stored(self) -> dict[str, np.ndarray]:
        table = {"value_tags": self.values.indices, "value_starts": self.values.indptr}
        return {"codes": self.codes, "tags": self.classes, **table}

    def _restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.codes, self.classes = arrays["codes"], arrays["tags"]
        sizes = np.diff(arrays["value_starts"])
        self.values = tag_matrix(arrays["value_tags"], sizes, len(self.classes))


def tag_matrix(tags: Any, sizes: Any, width: int) -> Any:
    starts = np.append(0, np.cumsum(sizes, dtype=np.int64))
    entries = np.ones(len(tags), bool), np.asarray(tags, np.int64), starts
    matrix = scipy.sparse.csr_array(entries, (len(sizes), width))
    matrix.sum_duplicates()
    return matrix
