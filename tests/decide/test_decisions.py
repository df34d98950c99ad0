"""Data on which a simple rule for deciding goes wrong."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import noisyfilter as nf
from helpers import Data, blobs, corrupt, digits, f1, untouched


def changed(result):
    return ~result.keep | (result.labels != result.given)


def linear_score(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(6000, 20))
    score = x @ rng.normal(size=20)
    return x, score / score.std(), rng


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("jitter", [0.05, 0.2])
def test_clean_grades_are_kept(seed, jitter):
    x, score, rng = linear_score(seed)
    grades = pd.qcut(score + jitter * rng.normal(size=len(x)), 8, labels=False)
    assert changed(nf.detect(x, grades)).mean() <= 0.02


@pytest.mark.parametrize("slope", [1, 3])
def test_chance_outcomes_are_left_alone(slope):
    x, score, rng = linear_score(0)
    clicks = rng.random(len(x)) < 1 / (1 + np.exp(1 - slope * score))
    result = nf.detect(x, clicks)
    assert changed(result).mean() < 0.005
    assert result.noise_interval[0] < 0.005


def test_far_is_not_wrong():
    data, rng = blobs(0, (500, 500), width=6), np.random.default_rng(1)
    far = 60 * (np.eye(6)[0] - np.eye(6)[1]) + 15 * rng.normal(size=(20, 6))
    result = nf.detect(np.vstack([data.x, far]), np.append(data.given, [0] * 20))
    assert result.outlier[-20:].all()
    assert untouched(result)


@pytest.mark.parametrize("size", [15, 25])
@pytest.mark.parametrize("seed", range(3))
def test_a_tight_group_near_another_class_is_kept(size, seed):
    data, rng = blobs(0.2, (500,) * 3, width=16, seed=seed), np.random.default_rng(seed)
    group = 10 * np.eye(16)[1] + 5 * np.eye(16)[9] + 0.3 * rng.normal(size=(size, 16))
    result = nf.detect(np.vstack([data.x, group]), np.append(data.given, [0] * size))
    assert not changed(result)[-size:].any()
    assert f1(result.flagged[:-size], data.wrong) > 0.98


def test_weak_text_features_relabel_next_to_nothing():
    rng, truth = np.random.default_rng(0), np.arange(3000) % 50
    # Neighbouring topics share most of their words.
    words = (3 * truth[:, None] + rng.normal(0, 7, (3000, 6)).round()).astype(int) % 150
    result = nf.detect([" ".join(f"w{word}" for word in row) for row in words], truth)
    assert (result.labels != truth).sum() <= 6


def test_near_copies_count_once():
    data, rng = blobs(0.2, (150,) * 4, gap=5, width=16), np.random.default_rng(0)
    rows = np.repeat(np.arange(600), rng.integers(4, 9, 600))
    frames = data.x[rows] + 0.05 * rng.normal(size=(len(rows), 16))
    result = nf.detect(frames, data.given[rows])
    alone = f1(nf.detect(data.x, data.given).flagged, data.wrong)
    assert f1(result.flagged, data.wrong[rows]) > alone - 0.01 > 0.95
    assert result.noise_rate == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("classes", [2, 4])
def test_noise_confined_to_one_source(classes):
    data, rng = blobs(0, (3000 // classes,) * classes, width=16), np.random.default_rng(0)
    source = rng.random(3000) < 0.2
    given = np.where(source, corrupt(data.truth, 0.5), data.truth)
    result = nf.detect(np.column_stack([data.x, 5.0 * source]), given)
    assert f1(result.flagged, given != data.truth) > 0.85


def census(noise):
    """Two overlapping classes, set by a few of many mixed columns."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"kind{i}": rng.choice(list("abcdefg"), 4000) for i in range(5)})
    frame["age"], frame["gain"] = rng.uniform(18, 80, 4000), rng.lognormal(5, 2, 4000)
    logit = 4 * (frame.kind0 < "d") + 5 * (frame.gain > 1500) - np.abs(frame.age - 50) / 5 - 1.5
    truth = (rng.logistic(size=4000) < logit).to_numpy().astype(int)
    return Data(frame, corrupt(truth, noise), truth)


def test_a_mixed_table_with_overlap():
    data = census(0.2)
    result = nf.detect(data.x, data.given)
    assert f1(result.flagged, data.wrong) > 0.6
    assert result.noise_interval[0] < 0.2 < result.noise_interval[1]
    assert changed(nf.detect(*census(0)[:2])).mean() < 0.02


def reviewed(data, rows, path):
    verdicts = [
        {"row": row, "given": str(given), "verdict": "relabel", "label": str(true)}
        for row, given, true in zip(rows.tolist(), data.given[rows], data.truth[rows], strict=True)
    ]
    header = {"format": "noisyfilter-review", "version": 1, "samples": len(data.given)}
    path.write_text(json.dumps({**header, "verdicts": verdicts}))
    return nf.detect(data.x, data.given, review=path)


@pytest.mark.parametrize("data", [census(0.2), blobs(0.2, (1000,) * 3, gap=3)])
def test_rounds_of_verdicts_lower_the_wrong_labels_in_training(data, tmp_path):
    result, rows, left = nf.detect(data.x, data.given), np.empty(0, int), []
    for _ in range(4):
        left.append((result.keep & (result.labels != data.truth)).sum())
        ranked = np.argsort(-result.score, kind="stable")
        rows = np.append(rows, ranked[~np.isin(ranked, rows)][:100])
        result = reviewed(data, rows, tmp_path / "review.json")
    assert (np.diff(left) < np.sqrt(left[:-1])).all()
    assert left[-1] < left[0] + np.sqrt(left[0]) < data.wrong.sum() / 2


def test_verdicts_or_a_known_rate_settle_what_the_data_cannot(tmp_path):
    data = blobs(0.25, (1000, 1000), gap=1.2)
    with pytest.warns(UserWarning, match="uncertain.*review=.*noise_rate="):
        alone = nf.detect(data.x, data.given)
    told = nf.detect(data.x, data.given, method=nf.NoiseModel(noise_rate=0.25))
    checked = reviewed(data, np.arange(200), tmp_path / "review.json")
    assert alone.noise_interval[0] < 0.25 < alone.noise_interval[1]
    for result in (told, checked):
        assert np.ptp(result.noise_interval) < 0.6 * np.ptp(alone.noise_interval)
        assert result.noise_rate == pytest.approx(0.25, abs=0.05)
        assert f1(result.flagged, data.wrong) > 0.6


@pytest.mark.parametrize(
    ("x", "advice"),
    [
        (np.random.default_rng(0).normal(size=(300, 8, 8)), "dinov2"),
        ([f"w{row % 7} w{row % 11} w{row % 13}" for row in range(300)], "MiniLM"),
        (np.random.default_rng(0).normal(size=(300, 8)), "columns"),
    ],
)
def test_the_advice_suits_the_input(x, advice):
    with pytest.warns(UserWarning, match=advice):
        nf.detect(x, np.random.default_rng(1).integers(3, size=300))


def test_predicted_probabilities_serve_alone_or_beside_weak_inputs():
    data = digits()
    names = np.array(list("jihgfedcba"))[data.given]
    model = LogisticRegression(max_iter=300)
    probabilities = cross_val_predict(model, data.x, names, method="predict_proba")
    for x in (None, data.x[:, 20:23]):
        result = nf.detect(x, names, pred_probs=probabilities)
        assert f1(result.flagged, data.wrong) > 0.9
    assert (nf.detect(None, names, pred_probs=probabilities.round(2)).duplicate_of < 0).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pred_probs": np.full((600, 2), 0.5)}, r"a column for each class, \(600, 3\)"),
        ({"pred_probs": np.full((599, 3), 1 / 3)}, "a row for each sample"),
        ({"pred_probs": np.ones((600, 3))}, "softmax"),
        ({"pred_probs": np.full((600, 3), np.nan)}, "row 0"),
        ({"pred_probs": np.full((600, 3), 1 / 3), "method": "krng"}, "Only the default"),
    ],
)
def test_bad_probabilities_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        nf.detect(*blobs()[:2], **options)
