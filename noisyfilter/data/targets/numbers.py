"""Regression targets: one number a sample, or several."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy import scipy.sparse
lazy from scipy.spatial import KDTree

from noisyfilter.data.targets.arrays import is_absent, objects
from noisyfilter.data.targets.contract import UNLABELED, Name, Targets
from noisyfilter.data.targets.tabulated import Tabulated, multipliers

# A masked slot is refilled from about this many samples with the nearest targets.
STRATUM_ROWS = 32


@dataclass(eq=False)
class Numbers(Tabulated):
    """``values`` is (codes, targets). A sample that lacks any of its numbers is unlabeled."""

    task, unknown = "regression", "no finite number for each target, but"
    given: np.ndarray
    codes: np.ndarray = field(init=False)
    values: np.ndarray = field(init=False)
    classes = np.empty(0, np.int64)

    def __post_init__(self) -> None:
        matrix = _as_matrix(self.given)
        if (infinite := np.isinf(matrix).any(axis=1)).any():
            raise ValueError(
                f"The targets hold infinity in row {infinite.argmax()}. Write NaN for no target."
            )
        self._tabulate(matrix, ~np.isnan(matrix).any(axis=1))

    @classmethod
    def read(cls, given: Any) -> Numbers:
        return cls(given.toarray() if scipy.sparse.issparse(given) else given.copy())

    def take(self, rows: np.ndarray) -> Numbers:
        return Numbers(self.given[rows])

    def _hashes(self, values: np.ndarray) -> np.ndarray:
        # To twelve digits, which survive any program's printing and parsing.
        bits = ((values + 0.0).view(np.uint64) + np.uint64(1 << 11)) >> np.uint64(12)
        return ((bits ^ bits >> np.uint64(26)) * multipliers(values.shape[1])).sum(axis=1)

    def _joined(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.concatenate([first, second])

    def including(self, values: np.ndarray) -> tuple[Targets, np.ndarray]:
        return super().including(np.ascontiguousarray(values.astype(self._precision), np.float64))

    @property
    def _precision(self) -> Any:
        return self.given.dtype if self.given.dtype.kind == "f" else np.dtype(np.float64)

    def _parsed(self, wanted: Sequence[Name], names: Sequence[str]) -> tuple[Any, np.ndarray]:
        values = np.full((len(wanted), self.values.shape[1]), np.nan)
        for row, name in zip(values, wanted, strict=True):
            parts = name.split(";") if isinstance(name, str) else name
            try:
                row[:] = np.array(parts, np.float64).reshape(len(row))
            except ValueError:
                continue
        readable = np.isfinite(values).all(axis=1)
        return np.where(readable[:, None], values, 0), readable

    def name(self, code: int, names: Sequence[str]) -> Name:
        if code == UNLABELED:
            return ""
        texts = [
            str(value).removesuffix(".0") for value in self.values[code].astype(self._precision)
        ]
        return texts[0] if len(texts) == 1 else tuple(texts)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        changed = self.differs(codes)
        new = self.values[codes[changed]].reshape(-1, *self.given.shape[1:])
        fits = self.given.dtype.kind in "fO" or (new.astype(self.given.dtype) == new).all()
        decoded = self.given.astype(self.given.dtype if fits else np.float64)
        decoded[changed] = new
        return decoded

    def cells(self, codes: np.ndarray) -> np.ndarray:
        if self.values.shape[1] == 1:
            return self.decode(codes).reshape(len(self))
        return super().cells(codes)

    def edit(self, code: int) -> dict[str, Any]:
        return {"numbers": self.values[code].tolist()}

    def strata(self, rows: np.ndarray) -> np.ndarray:
        strata, labeled = np.full(len(rows), UNLABELED), np.flatnonzero(self.codes[rows] >= 0)
        # A k-d tree orders the samples so that each run of them lies close together.
        order = KDTree(self._ranks(rows[labeled]), STRATUM_ROWS // 4).indices
        count = 2 ** int(np.log2(max(len(order) / STRATUM_ROWS, 1)))
        strata[labeled[order]] = np.arange(len(order)) * count // max(len(order), 1)
        return strata

    def outputs(self, rows: np.ndarray) -> Any:
        return scipy.sparse.csr_array(self._ranks(rows).astype(np.float32))

    def _ranks(self, rows: np.ndarray) -> np.ndarray:
        """From 0 to 1, so that neither a target's scale nor a wild value has a say."""
        columns = self.values[self.codes[rows]].T
        ranks = [np.searchsorted(np.sort(column), column) for column in columns]
        return np.stack(ranks, axis=1) / max(len(rows), 1)

    def is_repeated_by(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Whether it rises or falls with one of the targets at every step."""
        repeats = np.zeros(columns.shape[1], bool)
        for target in self.values[self.codes[rows]].T:
            order = target.argsort()
            steps = np.sign(np.diff(columns[order].astype(float), axis=0))
            rises = np.sign(np.diff(target[order]))[:, None]
            repeats |= ((steps == rises).all(axis=0) | (steps == -rises).all(axis=0)) & rises.any()
        return repeats

    def stored(self) -> dict[str, np.ndarray]:
        return {"given": self.given, "codes": self.codes, "values": self.values}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray]) -> Numbers:
        numbers = cls(arrays["given"])
        numbers.codes, numbers.values = arrays["codes"], arrays["values"]
        return numbers


def _as_matrix(given: np.ndarray) -> np.ndarray:
    if given.ndim not in (1, 2):
        raise ValueError(
            f"Each target has shape {given.shape[1:]}; regression takes a number or a row of them."
        )
    if given.dtype.kind in "OU":
        blanked = (np.nan if is_absent(v) or str(v) == "" else v for v in given.flat)
        given = objects(blanked).reshape(given.shape)
    try:
        matrix = np.array(given if given.ndim == 2 else given[:, None], np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"Regression targets must be numbers, or rows of them: {error}") from None
    return matrix
