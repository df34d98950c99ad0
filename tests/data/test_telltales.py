"""Ids, and copies of the label, must not vouch for the labels that they came with."""

import numpy as np
import pandas as pd
import pytest
from torch.utils.data import DataLoader

import noisyfilter as nf
from helpers import assert_same, blobs, f1

NAMES = np.array(["cat", "dog", "owl"])


@pytest.fixture
def by_label():
    data = blobs(0.2, gap=4)
    order = np.argsort(data.given, kind="stable")
    return type(data)(*(array[order] for array in data))


@pytest.mark.parametrize(
    "column",
    [
        lambda given: np.arange(600),
        lambda given: 10**12 + 7 * np.arange(600),
        lambda given: given,
        lambda given: 2.5 - given,
        lambda given: NAMES[given],
    ],
)
def test_a_frame_gives_the_same_result_with_them(by_label, column):
    frame = pd.DataFrame(by_label.x)
    with pytest.warns(UserWarning, match="ids or the labels: 'extra'"):
        result = nf.detect(frame.assign(extra=column(by_label.given)), by_label.given)
    assert_same(result, nf.detect(frame, by_label.given))


def test_whole_number_measurements_are_not_taken_for_ids(by_label):
    for unit in (10, 10**9):
        frame = pd.DataFrame((by_label.x.astype(float) * unit).round().astype(np.int64))
        assert not nf.detect(frame, by_label.given).notes


def test_a_column_that_predicts_the_true_class_stays(by_label):
    frame = pd.DataFrame({"kind": NAMES[by_label.truth], "noise": by_label.x[:, 7]})
    result = nf.detect(frame, by_label.given)
    assert not result.notes
    assert f1(result.flagged, by_label.wrong) > 0.98


def texts(truth, first_letter, separator):
    rng = np.random.default_rng(0)
    letters = first_letter + 8 * truth[:, None] + rng.integers(8, size=(len(truth), 12))
    return [separator.join(map(chr, row)) for row in letters]


def test_free_text_is_embedded_without_the_fields_beside_it(by_label):
    def result(**others):
        columns = {"text": texts(by_label.truth, ord("a"), " "), "label": by_label.given, **others}
        items = pd.DataFrame(columns).to_dict("records")
        cleaner = nf.NoiseFilter(DataLoader(nf.FilteredDataset(items), 50))
        cleaner.step(0)
        return cleaner.result

    plain, rows = result(), np.arange(600)
    np.testing.assert_array_equal(plain.flagged, by_label.wrong)
    assert_same(result(idx=rows, length=rows % 7, year=2000 + rows % 20), plain)
    paths = [f"texts/{NAMES[label]}/{row}.txt" for row, label in enumerate(by_label.given)]
    assert_same(result(label_text=NAMES[by_label.given], path=paths), plain)


def test_text_without_spaces(by_label):
    result = nf.detect(texts(by_label.truth, 0x4E00, ""), by_label.given)
    assert f1(result.flagged, by_label.wrong) > 0.99
