"""Verdicts find their samples again, or none."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import noisyfilter as nf
from helpers import blobs
from noisyfilter.data.arrays import frame_samples
from noisyfilter.results.placing import place
from noisyfilter.results.review import Review, obeyed
from noisyfilter.results.review_format import Ruling

FIXTURES = Path(__file__).parents[1] / "fixtures"


def write_review(path, *verdicts, encoding="utf-8"):
    document = {"format": "noisyfilter-review", "version": 2, "verdicts": verdicts}
    path.write_text(json.dumps(document, ensure_ascii=False), encoding)
    return path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ids_survive_sorting_and_added_rows_and_a_gone_one_is_reported(encoding, tmp_path):
    data, order = blobs(0), np.r_[599:1:-1, 0]
    ids, labels = np.array([f"é{row}" for row in range(600)]), np.array(list("abc"))[data.given]
    other = next(name for name in "abc" if name != labels[0])
    review = write_review(
        tmp_path / "review.json",
        {"key": "é0", "given": labels[0], "verdict": "relabel", "label": other},
        {"key": "é1", "given": labels[1], "verdict": "drop"},
        encoding=encoding,
    )
    frame = pd.DataFrame(data.x, ids).iloc[order]
    for x, options in ((data.x[order], {"ids": ids[order]}), (frame, {})):
        with pytest.warns(UserWarning, match="1 verdict.* not applied.*'é1'"):
            result = nf.detect(x, labels[order], review=review, **options)
        assert result.keep.all()
        assert result.to_pandas().query("flagged")[["key", "labels"]].values.tolist() == [
            ["é0", other]
        ]
    assert [ruling.key for ruling in result._findings.carried] == ["é1"]
    with pytest.raises(ValueError, match="ids="):
        nf.detect(data.x, labels, review=review)


@given(st.integers(0, 999))
def test_a_verdict_on_a_row_never_lands_on_a_row_with_other_content(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.integers(40, size=30) / 3, "label": rng.choice(["a", "b"], 30)})
    keys, left = frame_samples(frame, "label").keys, rng.permutation(30)[:24]
    later = frame_samples(frame.iloc[left].reset_index(drop=True), "label")
    for row in range(30):
        review = Review.of(keys, [Ruling.on(keys, row, frame.label[row], None)])
        found = left[place(review, later.labels(), later.keys).rows]
        copies = np.flatnonzero(frame.x == frame.x[row])
        assert len(found) == np.isin(copies, left).all()
        assert frame.iloc[found].values.tolist() in ([], [frame.iloc[row].tolist()])


def test_correcting_the_plainest_errors_at_the_source_does_not_hide_the_rest(tmp_path):
    data = blobs(0.2, (1000, 1000), gap=2.5)
    rows = np.argsort(-nf.detect(data.x, data.given).score)[:150].tolist()
    verdicts = [
        {"key": r, "given": str(data.given[r]), "verdict": "relabel", "label": str(data.truth[r])}
        for r in rows
    ]
    review = write_review(tmp_path / "review.json", *verdicts)
    before = nf.detect(data.x, data.given, review=review)
    data.given[rows] = data.truth[rows]
    after = nf.detect(data.x, data.given, review=review)
    np.testing.assert_array_equal(after.flagged, before._findings.suspects)
    assert after.noise_rate == pytest.approx(data.wrong.mean(), abs=0.02)
    assert after.noise_interval[1] == pytest.approx(before.noise_interval[1] - 0.075, abs=0.005)
    assert obeyed(after._findings) == obeyed(before._findings)


def test_a_running_filter_follows_keys_too(tmp_path):
    data = blobs(0)
    verdict = {"key": 5, "given": int(data.given[5]), "verdict": "Drop"}
    cleaner = nf.NoiseFilter(data.loader(), review=write_review(tmp_path / "review.json", verdict))
    cleaner.step(0)
    assert np.flatnonzero(~cleaner.result.keep).tolist() == [5]
    (tmp_path / "review.json").write_text("")
    with pytest.raises(ValueError, match=r"review\.json is empty"):
        cleaner.step(1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ids": [7] * 600}, "'7' occurs 600 times"),
        ({"ids": [None, *range(599)]}, "row 0 has no id"),
        ({"split": ["train"]}, "split must have one entry for each of 600"),
        ({"show": ["text"]}, "show must have one entry"),
    ],
)
def test_bad_keys_name_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        nf.detect(*blobs()[:2], **options)


def test_leaks_are_found_and_do_not_vouch_for_each_other(method):
    data = blobs(0, width=16)
    split, labels = np.where(np.arange(600) < 400, "train", "test"), data.given.astype(object)
    copies = [0, 1, 2, 400, 401, 402]
    data.x[copies], labels[copies] = data.x[0], (data.truth[0] + 1) % 3
    data.x[500], labels[500] = data.x[10] + 1e-2, None
    data.x[20], labels[20] = data.x[21], labels[21]
    result = nf.detect(data.x, labels, split=split, method=method)
    assert np.flatnonzero(result.leaked).tolist() == sorted([*copies, 10, 500])
    assert result.flagged[copies].all()
    assert result.to_pandas().groupby("split")["leaked"].sum().to_dict() == {"test": 4, "train": 4}
    assert not nf.detect(data.x, labels, method=method).leaked.any()


def test_rows_that_share_their_categories_by_chance_are_no_leaks():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice(list("abc"), (1000, 6), p=[0.7, 0.2, 0.1]))
    frame["age"], frame["pay"] = rng.normal(size=(2, 1000))
    frame.iloc[1] = frame.iloc[0]
    result = nf.detect(frame, frame["age"] > 0, split=np.arange(1000) % 2)
    assert np.flatnonzero(result.leaked).tolist() == [0, 1]


def pets():
    frame = pd.DataFrame({"size": np.linspace(0, 1, 40) + 50 * (np.arange(40) >= 20)})
    frame["coat"], frame["label"] = ["long", "short"] * 20, ["cat"] * 20 + ["dog"] * 20
    frame.loc[3, "label"] = "dog"
    return frame.assign(split=["train"] * 39 + ["test"])


def test_files_of_format_version_2_still_open():
    """Never regenerate these fixtures: they stand for the files that users hold."""
    reverse = pets()[::-1].reset_index(drop=True)
    fresh = nf.detect(reverse, "label", split="split", review=FIXTURES / "review-v2.json")
    loaded = nf.Result.load(FIXTURES / "result-v2.npz")
    expected = ["cat"] * 5 + ["dog"] + ["cat"] * 14 + ["dog"] * 20
    for result, order in ((loaded, slice(None)), (fresh, slice(None, None, -1))):
        assert result.labels[order].tolist() == expected
        assert np.flatnonzero(~result.keep[order]).tolist() == [30]
        assert result.to_pandas()["split"][order].tolist() == pets()["split"].tolist()
    assert obeyed(loaded._findings).rulings == Review.load(FIXTURES / "review-v2.json").rulings


def test_a_version_1_review_migrates(tmp_path):
    review = Review.load(FIXTURES / "review-v1.json")
    assert review.rulings == (
        Ruling("5", "cat", "dog"),
        Ruling("8", "cat", "cat"),
        Ruling("30", "dog", None),
    )
    # Its rows stay rows, even where ids look like them.
    result = nf.detect(pets(), "label", ids=range(39, -1, -1), review=FIXTURES / "review-v1.json")
    assert [ruling.key for ruling in obeyed(result._findings).rulings] == ["34", "31", "9"]
    nf.Result.load(FIXTURES / "result-v1.npz").to_html(tmp_path / "page.html")
    assert '"earlier":[[5,1],[8,0],[30,"drop"]]' in (tmp_path / "page.html").read_text()
