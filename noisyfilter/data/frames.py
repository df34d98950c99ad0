"""A data frame's columns as inputs: a matrix of numbers, or texts if there is nothing else."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.feature_extraction.text import TfidfTransformer
lazy from sklearn.impute import IterativeImputer
lazy from sklearn.linear_model import Ridge
lazy from sklearn.preprocessing import StandardScaler
lazy from sklearn.utils.extmath import randomized_svd

from noisyfilter.data.columns import Column
from noisyfilter.data.entries import sparse_word_counts
from noisyfilter.data.targets import Targets
from noisyfilter.data.telltales import is_telltale

# Up to this many columns, the default method also grows trees on them.
WIDTH = 128
# A pass holds its features three times over, so a very long table gets fewer of them.
MAX_VALUES = 80_000_000
MIN_COMPONENTS = 32
FIT_ROWS, CHUNK_ROWS = 16_384, 65_536
# Past this, categories share indicator columns.
MAX_CATEGORIES = 4096
# An empty cell is predicted from this many other columns.
PREDICTORS = 32


def encode_frame(columns: list[Column], targets: Targets) -> tuple[Any, list[str]]:
    """The inputs, and what the user should know about them."""
    telltale = [is_telltale(column, targets) for column in columns]
    if all(telltale):
        telltale = [False] * len(columns)
    used = [column for column, out in zip(columns, telltale, strict=True) if not out]
    notes = [column.note for column in used if column.note]
    if names := [repr(column.name) for column, out in zip(columns, telltale, strict=True) if out]:
        notes.append(f"Left out the columns that hold ids or the labels: {', '.join(names)}.")
    if not used:
        raise ValueError("The table has no columns with values in them, apart from the labels.")
    if all(column.kind in ("text", "names") for column in used):
        return _joined(used), notes
    return EncodedFrame(used, len(targets)), notes


class EncodedFrame:
    """Indexed by rows like a matrix, and built only for those.

    Numbers stay as they are, and categories become indicator columns. Words, and the categories
    that ``WIDTH`` has no room for, are reduced to their leading components.
    """

    def __init__(self, columns: list[Column], size: int) -> None:
        fitted = np.sort(np.random.default_rng(0).permutation(size)[:FIT_ROWS])
        numbers = [column.values for column in columns if column.kind == "numbers"]
        self._numbers = _filled(np.stack(numbers, 1), fitted) if numbers else np.empty((size, 0))
        texts = [column for column in columns if column.kind in ("text", "names")]
        self._texts = _joined(texts) if texts else None
        self._narrow = [column for column in columns if column.kind == "categories"]
        self._wide: list[Column] = []
        width = min(WIDTH, max(MAX_VALUES // max(size, 1), WIDTH // 2))
        room = width if not texts and self._narrow_width <= width else width - MIN_COMPONENTS
        while self._narrow and self._narrow_width > room:
            widest = int(np.argmax([len(column.levels) for column in self._narrow]))
            self._wide.append(self._narrow.pop(widest))
        self._axes = np.empty((0, 0))
        if texts or self._wide:
            self._fit_components(fitted, width)
        self.shape = (size, self._narrow_width + self._axes.shape[1])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        parts = [self._numbers[rows]]
        parts += [c.values[rows, None] == np.arange(len(c.levels)) for c in self._narrow]
        if self._axes.size:
            parts.append(self._sparse(rows) @ self._axes)
        return np.hstack(parts)

    @property
    def _narrow_width(self) -> int:
        return int(self._numbers.shape[1]) + sum(len(column.levels) for column in self._narrow)

    def _fit_components(self, fitted: np.ndarray, width: int) -> None:
        if self._texts:
            self._weighting = TfidfTransformer(sublinear_tf=True).fit(self._word_counts(fitted))
        matrix = self._sparse(fitted)
        components = min(max(width - self._narrow_width, MIN_COMPONENTS), *matrix.shape)
        axes = randomized_svd(matrix, components, n_iter=4, random_state=0)[2].T
        # So that neither drowns the other, the components vary as much as all the rest together.
        self._numbers /= np.where((spread := self._numbers[fitted].std(axis=0)) > 0, spread, 1)
        others = max(self._numbers.shape[1] + len(self._narrow), 1)
        variance = (matrix @ axes).var(axis=0).sum() or 1
        self._axes = np.ascontiguousarray(axes * np.sqrt(others / variance))

    def _sparse(self, rows: np.ndarray) -> Any:
        parts = [self._indicators(rows)] if self._wide else []
        if self._texts:
            parts.append(self._weighting.transform(self._word_counts(rows)))
        return scipy.sparse.hstack(parts, "csr")

    def _indicators(self, rows: np.ndarray) -> Any:
        codes = np.stack([column.values[rows] for column in self._wide], axis=1)
        widths = np.minimum([len(column.levels) for column in self._wide], MAX_CATEGORIES)
        places = codes % widths + widths.cumsum() - widths
        weights, starts = (
            (codes >= 0) / np.sqrt(len(widths)),
            np.arange(len(rows) + 1) * len(widths),
        )
        entries = weights.ravel(), places.ravel(), starts
        return scipy.sparse.csr_array(entries, shape=(len(rows), widths.sum()))

    def _word_counts(self, rows: np.ndarray) -> Any:
        assert self._texts is not None
        return sparse_word_counts([self._texts[row] for row in rows])


def _joined(columns: list[Column]) -> list[str]:
    return [" ".join(parts) for parts in zip(*(column.texts() for column in columns), strict=True)]


def _filled(numbers: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """In place, with each empty cell predicted from the rest of its row."""
    incomplete = np.flatnonzero(np.isnan(numbers).any(axis=1))
    if not len(incomplete):
        return numbers

    with warnings.catch_warnings():
        # A few rounds are enough, and a column may be empty in all the fitted rows.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", RuntimeWarning)
        scaler = StandardScaler().fit(numbers[fitted])
        sample = scaler.transform(numbers[fitted])
        imputer = IterativeImputer(
            Ridge(),
            max_iter=3,
            n_nearest_features=PREDICTORS,
            skip_complete=True,
            keep_empty_features=True,
            random_state=0,
        ).fit(sample)
        for rows in np.array_split(incomplete, -(-len(incomplete) // CHUNK_ROWS)):
            part = numbers[rows]
            guesses = scaler.inverse_transform(imputer.transform(scaler.transform(part)))
            numbers[rows] = np.where(np.isnan(part), np.nan_to_num(guesses), part)
    return numbers
