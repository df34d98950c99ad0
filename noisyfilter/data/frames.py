"""A data frame as a matrix of numbers."""

from typing import Any

import numpy as np

from noisyfilter.data.targets import UNLABELED
from noisyfilter.runtime.extras import require

MAX_CATEGORIES = 1000
# Whole numbers are ids if none repeats, where chance would have made this many repeat.
EXPECTED_REPEATS = 10


def telltale_columns(frame: Any, codes: np.ndarray) -> list[int]:
    """The positions of columns that would vouch for wrong labels, unless there are no others.

    They are the labels themselves under any name, and ids, since files are often sorted by label.
    """
    found = [
        place
        for place, (_, column) in enumerate(frame.items())
        if _is_id(column) or _repeats_labels(column, codes)
    ]
    return found if len(found) < frame.shape[1] else []


def encode_frame(frame: Any, left_out: list[int]) -> np.ndarray:
    """Numbers as they are, dates as seconds, and one indicator column a category."""
    columns = [np.empty((len(frame), 0))]
    for place, (name, column) in enumerate(frame.infer_objects().items()):
        if place in left_out:
            continue
        if column.dtype.kind in "mM":
            column = (column - column.min()).dt.total_seconds()
        if column.dtype.kind in "biuf":
            columns.append(column.to_numpy(np.float64, na_value=np.nan)[:, None])
            continue
        if (count := column.nunique()) > min(MAX_CATEGORIES, max(len(frame) // 2, 10)):
            raise ValueError(
                f"Column {name!r} holds {count} different texts, too many for categories. Drop it "
                "if it is an id, or pass it alone as x if it is free text."
            )
        columns.append(require("pandas", "report").get_dummies(column.astype(object)).to_numpy())
    return np.hstack(columns)


def _is_id(column: Any) -> bool:
    if column.dtype.kind not in "iu" or column.count() < 2:
        return False
    span = int(column.max()) - int(column.min()) + 1
    return bool(len(column) ** 2 > 2 * EXPECTED_REPEATS * span and column.is_unique)


def _repeats_labels(column: Any, codes: np.ndarray) -> bool:
    labeled, pandas = np.flatnonzero(codes != UNLABELED), require("pandas", "report")
    # Both are numbered by first appearance. A few rows settle it for nearly every column.
    return all(
        np.array_equal(column.iloc[rows].factorize()[0], pandas.factorize(codes[rows])[0])
        for rows in (labeled[:256], labeled)
    )
