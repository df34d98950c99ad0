"""Columns that would vouch for wrong labels.

They are the labels themselves under any name, and ids, since files are often sorted by label.
"""

from typing import Any

import numpy as np

from noisyfilter.data.columns import Column
from noisyfilter.data.targets import UNLABELED, Targets
from noisyfilter.data.targets.arrays import as_numpy

# Whole numbers are ids if none repeats, where chance would have made this many repeat.
EXPECTED_REPEATS = 10


def is_telltale(column: Column, targets: Targets) -> bool:
    if column.kind == "names" or (column.kind == "numbers" and _are_ids(column.values)):
        return True
    return bool(label_columns(column.values[:, None], targets))


def label_columns(matrix: Any, targets: Targets) -> list[int]:
    """The columns of an array or tensor that are the targets in another guise."""
    labeled = np.flatnonzero(targets.codes != UNLABELED)
    if not len(labeled) or np.ptp(targets.codes[labeled]) == 0:
        return []
    # A few rows settle it for nearly every column.
    some = np.random.default_rng(0).choice(labeled, min(len(labeled), 256), replace=False)
    likely = np.flatnonzero(targets.is_repeated_by(as_numpy(matrix[some]), some)).tolist()
    return [
        c
        for c in likely
        if targets.is_repeated_by(as_numpy(matrix[labeled, c])[:, None], labeled)[0]
    ]


def _are_ids(numbers: np.ndarray) -> bool:
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < 2 or (numbers != numbers.round()).any():
        return False
    dense = len(numbers) ** 2 > 2 * EXPECTED_REPEATS * (np.ptp(numbers) + 1)
    return bool(dense and len(np.unique(numbers)) == len(numbers))
