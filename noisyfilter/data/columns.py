"""What each column of a data frame holds: numbers, categories or free text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from noisyfilter.data import notation
from noisyfilter.data.entries import is_prose
from noisyfilter.runtime.extras import require

# A column's kind is settled on this many of its different values.
SAMPLE = 1000
# Up to this many different phrases are categories, however long they are.
FEW_PHRASES = 32


@dataclass(frozen=True)
class Column:
    """``values`` are floats with NaN for an empty cell, or positions in ``levels`` with -1.

    "names" are words that hardly repeat, such as ids and paths.
    """

    name: Any
    kind: Literal["numbers", "categories", "text", "names"]
    values: np.ndarray
    levels: Any = None
    note: str | None = None

    def texts(self) -> np.ndarray:
        return np.append(self.levels.to_numpy(object), "")[self.values]


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def folded_name(name: Any) -> str:
    return str(name).strip().casefold()


def find_column(names: list[Any], wanted: Any, argument: str) -> int:
    """The position of a column, whatever its letter case."""
    found = [place for place, name in enumerate(names) if name == wanted] or [
        place for place, name in enumerate(names) if folded_name(name) == folded_name(wanted)
    ]
    if len(found) != 1:
        listed = ", ".join(map(repr, names[:40])) + " and more" * (len(names) > 40)
        count = f"{len(found)} columns are" if found else "no column is"
        raise ValueError(f"{argument}: {count} named {wanted!r}. The columns are {listed}.")
    return found[0]


def without_column(frame: Any, place: int) -> Any:
    return frame.iloc[:, [other for other in range(frame.shape[1]) if other != place]]


def read_columns(frame: Any) -> list[Column]:
    """Empty columns are left out. Dates become seconds, and a list of numbers a column each."""
    columns = [part for name, cells in frame.items() for part in _flattened(name, cells)]
    step = max(1, len(frame) // SAMPLE)
    samples = [
        cells.iloc[::step].dropna().astype(str) for _, cells in columns if cells.dtype.kind in "OU"
    ]
    # "1,234" alone could be either notation; the rest of the table tells which.
    votes = dict.fromkeys(notation.DECIMAL_MARKS, 0)
    if samples:
        pooled = require("pandas", "report").concat(samples).str.strip()
        votes = {mark: _count(notation.read_numbers(pooled, mark)) for mark in votes}
    marks = sorted(votes, key=lambda mark: -votes[mark])
    read = (_read(name, cells, marks) for name, cells in columns)
    return [column for column in read if column.kind == "numbers" or len(column.levels)]


def _flattened(name: Any, cells: Any) -> Iterator[tuple[Any, Any]]:
    pandas, cells = require("pandas", "report"), cells.infer_objects().reset_index(drop=True)
    present = cells.dropna() if cells.dtype == object else cells.iloc[:0]
    kinds = set(map(type, present))
    if not cells.count() or bytes in kinds:
        return
    if kinds == {dict}:
        parts = pandas.DataFrame(present.tolist(), present.index).reindex(cells.index)
        for part, inner in parts.items():
            yield from _flattened(f"{name}.{part}", inner)
    elif kinds & {dict, list, tuple, set, np.ndarray}:
        try:
            vectors = pandas.DataFrame(np.array(present.tolist(), np.float64), present.index)
        except TypeError, ValueError:  # Tags or tokens, which count as words.
            yield name, cells.map(str, na_action="ignore")
        else:
            yield from ((f"{name}[{i}]", part) for i, part in vectors.reindex(cells.index).items())
    else:
        yield name, cells


def _read(name: Any, cells: Any, marks: list[str]) -> Column:
    if cells.dtype.kind in "mM":
        return Column(name, "numbers", notation.seconds(cells))
    if cells.dtype.kind in "biuf":
        numbers = cells.to_numpy(np.float64, na_value=np.nan)
        return _numbers(name, numbers, cells, np.isinf(numbers))
    if marks[0] == notation.POINT and (plain := notation.read_plain(cells)) is not None:
        return Column(name, "numbers", plain)
    codes, levels = _levels(cells)
    sample = levels.iloc[np.random.default_rng(0).permutation(len(levels))[:SAMPLE]]
    if len(levels) and cells.dtype.name != "category":
        numbers = _as_numbers(levels, sample, marks)
        if numbers is not None:
            numbers = np.append(numbers, np.nan)[codes]
            return _numbers(name, numbers, cells, (codes >= 0) & ~np.isfinite(numbers))
    present = int((codes >= 0).sum())
    if len(levels) > min(FEW_PHRASES, present // 2) and is_prose(sample.tolist()):
        return Column(name, "text", codes, levels)
    kind: Any = "names" if len(levels) > max(present // 2, 10) else "categories"
    return Column(name, kind, codes, levels)


def _levels(cells: Any) -> tuple[np.ndarray, Any]:
    """Each cell's position among the column's different texts, in sorted order."""
    codes, written = cells.factorize()
    texts = written.to_series().reset_index(drop=True).astype(str).str.strip()
    foreign = texts.str.contains(r"[^\x00-\x7f]")
    texts = texts.mask(foreign, texts[foreign].str.normalize("NFKC"))
    merged, levels = texts.mask(texts == "").factorize(sort=True)
    return np.append(merged, -1).astype(np.int32)[codes], levels.to_series().reset_index(drop=True)


def _as_numbers(levels: Any, sample: Any, marks: list[str]) -> np.ndarray | None:
    """If most of the different texts are numbers, dates or truth values."""
    mark = max(marks, key=lambda mark: _count(notation.read_numbers(sample, mark)))
    if 2 * _count(notation.read_numbers(sample, mark)) > len(sample):
        return notation.read_numbers(levels, mark)
    if sample.str.lower().isin(["true", "false"]).all():
        return (levels.str.lower() == "true").to_numpy(np.float64)
    pattern = notation.date_format(sample)
    if 2 * _count(notation.read_dates(sample, pattern)) > len(sample):
        return notation.read_dates(levels, pattern)
    return None


def _numbers(name: Any, numbers: np.ndarray, cells: Any, unread: np.ndarray) -> Column:
    if not unread.any():
        return Column(name, "numbers", numbers)
    row = int(unread.argmax())
    note = (
        f"Column {name!r} holds numbers or dates, so {unread.sum():,} cell(s) with something else "
        f"count as empty, such as {str(cells.iloc[row])[:40]!r} in row {row}."
    )
    return Column(name, "numbers", np.where(unread, np.nan, numbers), note=note)


def _count(numbers: np.ndarray) -> int:
    return int(np.isfinite(numbers).sum())
