"""Columns that would vouch for wrong labels.

They are the labels themselves under any name, and ids, since files are often sorted by label.
"""

from typing import Any

import numpy as np

from noisyfilter.data.columns import Column
from noisyfilter.data.targets import UNLABELED
from noisyfilter.data.targets.classes import as_numpy

# Whole numbers are ids if none repeats, where chance would have made this many repeat.
EXPECTED_REPEATS = 10


def is_telltale(column: Column, codes: np.ndarray) -> bool:
    if column.kind == "names" or (column.kind == "numbers" and _are_ids(column.values)):
        return True
    return bool(label_columns(column.values[:, None], codes))


def label_columns(matrix: Any, codes: np.ndarray) -> list[int]:
    """The columns of an array or tensor whose values and the classes match one to one."""
    labeled = np.flatnonzero(codes != UNLABELED)
    if len(np.unique(codes[labeled])) < 2:
        return []

    def repeating(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        _, first, classes = np.unique(codes[rows], return_index=True, return_inverse=True)
        distinct = (np.diff(np.sort(values[first], axis=0).astype(float), axis=0) != 0).all(axis=0)
        return (values == values[first][classes]).all(axis=0) & distinct

    # A few rows settle it for nearly every column.
    some = np.random.default_rng(0).choice(labeled, min(len(labeled), 256), replace=False)
    likely = np.flatnonzero(repeating(as_numpy(matrix[some]), some)).tolist()
    return [c for c in likely if repeating(as_numpy(matrix[labeled, c])[:, None], labeled)[0]]


def _are_ids(numbers: np.ndarray) -> bool:
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < 2 or (numbers != numbers.round()).any():
        return False
    dense = len(numbers) ** 2 > 2 * EXPECTED_REPEATS * (np.ptp(numbers) + 1)
    return bool(dense and len(np.unique(numbers)) == len(numbers))
