"""Frames as people have them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import noisyfilter as nf
from helpers import assert_same, blobs, f1
from noisyfilter.data.columns import read_columns


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "-2,25", "1.234,5", ""], [1.5, -2.25, 1234.5, np.nan]),
        (["1,234.5", "(12)", "7-", "\u22123", "1e3"], [1234.5, -12, -7, -3, 1000]),
        (["1\u00a0234,5", " 2 "], [1234.5, 2]),
        (["$1,200", "$15", "$3.50"], [1200, 15, 3.5]),
        (["12 kg", "7.5 kg"], [12, 7.5]),
        (["TRUE", "false"], [1, 0]),
        (["13/01/1970", "02/01/1970"], [12 * 86400, 86400]),
        (["1/13/1970", "1/2/1970"], [12 * 86400, 86400]),
    ],
)
def test_numbers_written_as_text_are_numbers(cells, expected):
    (column,) = read_columns(pd.DataFrame({"a": cells}))
    np.testing.assert_array_equal(column.values, expected)
    assert column.note is None


def test_the_rest_of_the_table_settles_an_ambiguous_separator():
    for other, expected in (("0,5", 1.234), ("0.5", 1234)):
        columns = read_columns(pd.DataFrame({"a": ["1,234", "5"], "b": [other, "1"]}))
        assert columns[0].values[0] == expected


def test_a_stray_word_does_not_turn_numbers_into_categories():
    data = blobs()
    frame = pd.DataFrame(data.x.round()).astype(str)
    frame.loc[5, 7] = "#DIV/0!"
    with pytest.warns(UserWarning, match="Column 7 holds numbers.*'#DIV/0!' in row 5"):
        np.testing.assert_array_equal(nf.detect(frame, data.given).flagged, data.wrong)
    assert read_columns(frame.astype("category"))[7].kind == "categories"


def test_a_tenth_of_the_cells_empty_is_nearly_as_good():
    data, rng = blobs(0.2, gap=5, width=16), np.random.default_rng(0)
    frame = pd.DataFrame(data.x @ rng.normal(size=(16, 16))).assign(nothing=np.nan)
    full = f1(nf.detect(frame, data.given).flagged, data.wrong)
    holed = frame.mask(rng.random(frame.shape) < 0.1)
    before = holed.copy()
    assert f1(nf.detect(holed, data.given).flagged, data.wrong) > full - 0.03
    assert holed.equals(before)


def test_text_and_numbers_are_both_used():
    """The text tells classes 0 and 1 from 2 and 3, and the number odd from even."""
    data, rng = blobs(0.1, (150,) * 4), np.random.default_rng(0)
    words = 20 * (data.truth[:, None] // 2) + rng.integers(30, size=(600, 8))
    frame = pd.DataFrame({"text": [" ".join(f"w{word}" for word in line) for line in words]})
    frame["price"] = 1000 * (rng.normal(size=600) + 7 * (data.truth % 2))
    assert f1(nf.detect(frame.assign(y=data.given), "Y").flagged, data.wrong) > 0.95
    assert_same(nf.detect(frame[["text"]], data.given), nf.detect(list(frame.text), data.given))


def test_vectors_and_records_in_cells_are_columns():
    data = blobs()
    frame = pd.DataFrame({"vector": list(data.x[:, :6])})
    frame["more"] = [{"a": a, "b": b} for a, b in data.x[:, 6:].tolist()]
    assert_same(nf.detect(frame, data.given), nf.detect(pd.DataFrame(data.x), data.given))


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_the_label_as_a_column_of_a_plain_array_is_left_out(convert):
    data = blobs(0.2)
    x = convert(np.column_stack([data.x, 3 - data.given]))
    with pytest.warns(UserWarning, match="hold the labels: 8"):
        np.testing.assert_array_equal(nf.detect(x, data.given).flagged, data.wrong)
    np.testing.assert_array_equal(x[:, 8], 3 - data.given)


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")
def test_many_columns_of_many_categories_fit_in_2_gib():
    script = """
import numpy as np, pandas as pd, noisyfilter as nf
rng = np.random.default_rng(0)
truth = rng.integers(3, size=50_000)
telling = 100 * truth[:, None] + rng.integers(100, size=(50_000, 60))
codes = np.where(rng.random(telling.shape) < 0.5, telling, rng.integers(300, size=telling.shape))
frame = pd.DataFrame(np.array([f"c{code}" for code in range(300)], object)[codes])
wrong = rng.random(50_000) < 0.1
result = nf.detect(frame, (truth + wrong) % 3, device="cpu")
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
print((result.flagged != wrong).mean())
"""
    peak, errors = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert int(peak) < 2 << 20
    assert float(errors) < 0.01
