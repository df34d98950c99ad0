"""Every way to write a kind of target gives the same result, in the way that it was written."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import noisyfilter as nf
from helpers import blobs, measured, tagged
from noisyfilter.data.targets import read_targets
from noisyfilter.data.targets.rewriting import rewritten

TAGS, NAMES = tagged(), np.array(["a b", "cat", "dog", "eel", "fox", "gnu"])


def ids(hot):
    return [np.flatnonzero(row).tolist() for row in hot]


def names(hot):
    return [NAMES[row].tolist() for row in ids(hot)]


FORMS = {
    "bool": lambda hot: hot > 0,
    "uint8": lambda hot: hot.astype(np.uint8),
    "bfloat16": lambda hot: torch.tensor(hot).bfloat16(),
    "signs": lambda hot: 2 * hot.astype(int) - 1,
    "smoothed": lambda hot: 0.05 + 0.9 * hot,
    "nested": lambda hot: hot.astype(int).tolist(),
    "frame": lambda hot: pd.DataFrame(hot, columns=NAMES),
    "csr": scipy.sparse.csr_matrix,
    "coo": scipy.sparse.coo_array,
    "torch sparse": lambda hot: torch.tensor(hot).to_sparse(),
    "ids": ids,
    "id tensors": lambda hot: [torch.tensor(row, dtype=torch.int64) for row in ids(hot)],
    "padded": lambda hot: np.array([row + [-1] * (6 - len(row)) for row in ids(hot)]),
    "names": names,
    "sets": lambda hot: list(map(set, names(hot))),
    "series": lambda hot: pd.Series(list(map(tuple, names(hot)))),
    "semicolons": lambda hot: list(map(";".join, names(hot))),
    "commas with NaN": lambda hot: pd.Series([", ".join(row) or np.nan for row in names(hot)]),
    "printed lists": lambda hot: list(map(repr, names(hot))),
}


def hot_rows(labels):
    tags = read_targets(labels, "multilabel")
    return tags.matrix(tags.codes).toarray()


@pytest.fixture(scope="module")
def plain():
    return nf.detect(TAGS.x, TAGS.given)


@pytest.mark.parametrize("form", FORMS)
def test_tags_in_any_form(plain, form, tmp_path):
    result = nf.detect(TAGS.x, FORMS[form](TAGS.given))
    np.testing.assert_allclose(result.score, plain.score, atol=1e-5)
    result.save(tmp_path / "result.npz")
    for each in (result, nf.Result.load(tmp_path / "result.npz")):
        np.testing.assert_array_equal(hot_rows(each.given), TAGS.given)
        np.testing.assert_array_equal(hot_rows(each.labels), plain.labels)
        is_sparse = form in ("csr", "coo", "torch sparse")
        assert scipy.sparse.issparse(each.labels) == is_sparse
        scores = each.tag_score.toarray() if is_sparse else each.tag_score
        np.testing.assert_allclose(scores, plain.tag_score, atol=1e-5)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([0.0, 1.0, 2.0], "multiclass"),
        ([0.5, None, 2.0], "regression"),
        ([[0.5, 3.0], [1.0, 2.0]], "regression"),
        ([[0.9, 0.1], [0.3, 0.7]], "multiclass"),
        ([[1, 0], [0, 0], [0, 1]], "multiclass"),
        ([[1, 1], [0, 0], [0, 1]], "multilabel"),
        ([[3], [4]], "multiclass"),
        ([[3], [3, 4], []], "multilabel"),
        (["a|b", "a", "b"], "multilabel"),
        (["tench, Tinca tinca", "goldfish, Carassius auratus", "cock"], "multiclass"),
        (["animal|dog", "animal|cat", "plant"], "multiclass"),
        (["red,small", "red,large", "blue,small", "blue,large"], "multiclass"),
        (["very good", "good", "very bad", "bad"], "multiclass"),
    ],
)
def test_the_task_is_read_off_the_labels(labels, task):
    assert read_targets(labels).task == task


def test_a_named_task_overrules_the_labels():
    assert read_targets(["a b", "a", "b"], "multilabel").names == ["a", "b"]
    assert read_targets(["a|b", "a", "b"], "multiclass").names == ["a", "a|b", "b"]
    assert read_targets([0.5, 1.5], "multiclass").names == ["0.5", "1.5"]
    assert read_targets([3, -100], "regression").codes.min() == 0


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (TAGS.given, {"task": "multiclass"}, "multi-label"),
        (TAGS.given, {"task": "tags"}, "task must be one of"),
        (TAGS.given, {"method": "krng"}, "CutEdge needs classes.*multilabel"),
        (measured().given, {"method": "dbscan"}, "DBSCAN needs classes.*regression"),
        (measured().given, {"pred_probs": np.ones((800, 1))}, "pred_probs needs classes"),
        (measured().given, {"task": "multilabel"}, "Tags must be"),
        (np.concatenate([[np.inf], measured().given[1:]]), {}, "infinity in row 0"),
        (np.arange(3200).reshape(800, 4), {}, "rows of whole numbers"),
        (["cat"] * 800, {"task": "regression"}, "must be numbers"),
    ],
)
def test_what_does_not_fit_the_task_is_refused_before_any_long_work(labels, options, cause):
    with pytest.raises(ValueError, match=cause):
        nf.detect(TAGS.x, labels, embed=lambda batch: pytest.fail("Embedded."), **options)


@pytest.mark.parametrize("make", [tagged, measured])
def test_rows_with_nan_are_left_alone(make):
    data = make()
    data.given.reshape(800, -1)[:50, 0] = np.nan
    result = nf.detect(data.x, data.given)
    assert result.judged.tolist() == [False] * 50 + [True] * 750
    assert result.keep[:50].all()
    np.testing.assert_array_equal(result.labels[:50], data.given[:50])
    assert result.flagged[50:][data.wrong[50:]].mean() > 0.9


@pytest.mark.parametrize("smoothed", [True, False])
def test_soft_labels_go_by_their_leading_class_and_stay_unless_corrected(smoothed):
    data = blobs()
    rest = 1 / 3 if smoothed else np.random.default_rng(0).dirichlet(np.ones(3), 600)
    soft = 0.7 * np.eye(3)[data.given] + 0.3 * rest
    result, hard = nf.detect(data.x, soft), nf.detect(data.x, data.given)
    np.testing.assert_array_equal(result.labels.argmax(axis=1), hard.labels)
    changed = hard.labels != data.given
    assert changed.any()
    np.testing.assert_array_equal(result.labels[~changed], soft[~changed])


@given(st.lists(st.frozensets(st.integers(0, 40), max_size=4), min_size=2, max_size=30))
def test_codes_are_equal_exactly_where_the_sets_are(sets):
    tags = read_targets([*sets, {0, 1}], "multilabel")
    for row, tagged_with in enumerate(sets):
        assert set(tags.classes[tags.tags_of(tags.codes[row])]) == tagged_with
        assert (tags.codes[:-1] == tags.codes[row]).tolist() == [s == tagged_with for s in sets]
    grown, codes = tags.including(tags.values[::-1])
    assert codes.tolist() == list(range(grown.values.shape[0]))[::-1]


@pytest.mark.parametrize(
    ("label", "edit", "expected"),
    [
        (torch.tensor(1.5).half(), {"numbers": [2.0]}, torch.tensor(2.0).half()),
        (torch.tensor([1.5]), {"numbers": [2.25]}, torch.tensor([2.25])),
        (np.float32(1), {"numbers": [2.5]}, np.float32(2.5)),
        (3, {"numbers": [4.0]}, 4),
        ((1.0, 2.0), {"numbers": [1.0, 2.5]}, (1.0, 2.5)),
        (
            torch.tensor([True, False]),
            {"tags": [1], "width": 2, "levels": [0, 1]},
            torch.tensor([False, True]),
        ),
        (torch.tensor([5, 2]), {"tags": []}, torch.tensor([], dtype=torch.int64)),
        (torch.tensor([5, -1]), {"tags": [2, 5], "padding": -1}, torch.tensor([5, 2])),
        (np.array(["b"]), {"tags": ["aaa", "b"]}, np.array(["b", "aaa"])),
        (np.array([]), {"tags": ["a"]}, np.array(["a"])),
        ({"b"}, {"tags": ["a"]}, {"a"}),
        ("dog, cat", {"tags": ["ant", "cat", "dog"], "style": ", "}, "dog, cat, ant"),
    ],
)
def test_a_new_target_is_written_as_the_old_one_was(label, edit, expected):
    assert repr(rewritten(label, edit)) == repr(expected)
