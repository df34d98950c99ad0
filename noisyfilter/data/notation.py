"""Numbers and dates as people and spreadsheets write them. Each function takes a series of text."""

import warnings
from typing import Any

import numpy as np

from noisyfilter.runtime.extras import require

POINT, COMMA = DECIMAL_MARKS = ".", ","
_THOUSANDS = {POINT: "[, ']", COMMA: "[. ']"}


def read_numbers(texts: Any, mark: str) -> np.ndarray:
    """With this decimal mark; NaN where a text is no number."""
    numbers = _plain_numbers(texts, mark)
    if (unread := np.isnan(numbers)).any():
        numbers[unread] = _plain_numbers(_undecorated(texts[unread]), mark)
    return numbers


def read_plain(texts: Any) -> np.ndarray | None:
    """Ten times faster, if Arrow holds the texts and all are empty or as programs print numbers."""
    if "pyarrow" not in str(texts.dtype):
        return None
    arrow, present = require("pyarrow", "report"), (texts != "").to_numpy(bool, na_value=False)
    numbers = np.full(len(texts), np.nan)
    try:
        numbers[present] = arrow.array(texts[present]).cast(arrow.float64())
    except arrow.ArrowException:
        return None
    return numbers if present.any() and np.isfinite(numbers[present]).all() else None


def date_format(texts: Any) -> str:
    """The format that reads the most of them."""
    guess = require("pandas.tseries.api", "report").guess_datetime_format
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when a date contradicts dayfirst.
        dated = texts[texts.str.contains("[0-9]")].iloc[:20]
        guesses = [guess(text, dayfirst=first) for first in (False, True) for text in dated]
    formats = dict.fromkeys(["ISO8601", *filter(None, guesses)])
    return max(formats, key=lambda pattern: np.isfinite(read_dates(texts, pattern)).sum())


def read_dates(texts: Any, pattern: str) -> np.ndarray:
    """As seconds; NaN where a text is no date."""
    pandas = require("pandas", "report")
    return seconds(pandas.to_datetime(texts, format=pattern, errors="coerce", utc=True))


def seconds(times: Any) -> np.ndarray:
    """Of durations, or of dates since 1970."""
    if times.dtype.kind == "M":
        pandas = require("pandas", "report")
        times = pandas.to_datetime(times, utc=True) - pandas.Timestamp(0, unit="s", tz="UTC")
    return times.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _plain_numbers(texts: Any, mark: str) -> np.ndarray:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:{_THOUSANDS[mark]}[0-9]{{3}})+"
    pattern = f"[-+]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    valid = texts.str.fullmatch(pattern).to_numpy(bool)
    digits = texts[valid].str.replace(_THOUSANDS[mark], "", regex=True).str.replace(COMMA, POINT)
    numbers = np.full(len(texts), np.nan)
    numbers[valid] = digits.astype(np.float64)
    return numbers


def _undecorated(texts: Any) -> Any:
    """Without currency signs and the commonest unit, and with the minus sign in front."""
    texts = texts.str.normalize("NFKC").str.replace("\u2212", "-")
    texts = texts.str.replace("[$€£¥₹]", "", regex=True).str.strip()
    texts = texts.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    texts = texts.str.replace(r"^(.*[0-9])-$", r"-\1", regex=True)
    units = texts.iloc[:1000].str.extract("[0-9]([^0-9]*)$")[0].value_counts()
    # What follows one number alone is a remark, as in "4+", and not the column's unit.
    return (
        texts.str.removesuffix(units.index[0])
        if len(units) and units.iloc[0] > 1 and units.index[0]
        else texts
    )
