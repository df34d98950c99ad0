"""Errors in tags and numbers are found, and right ones are left alone."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.linear_model import Ridge

import noisyfilter as nf
from helpers import blobs, f1, measured, tagged
from noisyfilter.methods.noise_model.tags.evidence import BLIND_TERMS, TagEvidence
from noisyfilter.search import Space


@pytest.mark.parametrize("make", [tagged, measured])
@pytest.mark.parametrize("seed", [0, 1])
def test_errors_are_found_with_their_rate_and_clean_data_is_left_alone(make, seed, device):
    data = make(seed=seed)
    result = nf.detect(data.x, data.given, device=device)
    assert f1(result.flagged, data.wrong) > 0.9
    assert result.noise_rate == pytest.approx(data.wrong.mean(), abs=0.03)
    assert result.noise_interval[0] < result.noise_rate < result.noise_interval[1]
    assert nf.detect(data.x, data.truth, device=device).flagged.mean() < 0.01


@pytest.mark.parametrize("make", [tagged, measured])
def test_features_without_signal_change_nothing(make):
    result = nf.detect(np.random.default_rng(5).normal(size=(800, 8)), make().given)
    assert result.keep.all()
    assert "no better than chance" in " ".join(result.notes)


@pytest.mark.parametrize("make", [tagged, measured])
def test_the_order_of_rows_has_no_say_and_copies_do_not_vouch_for_each_other(make):
    data = make()
    rows = np.random.default_rng(0).permutation(np.tile(np.arange(800), 3))
    assert f1(nf.detect(data.x[rows], data.given[rows]).flagged, data.wrong[rows]) > 0.9


def test_sure_entries_are_corrected():
    data = tagged()
    result = nf.detect(data.x, data.given)
    changed = result.labels != data.given
    assert changed.sum() > 0.6 * data.wrong.sum()
    assert (result.labels == data.truth)[changed].mean() > 0.97
    assert result.keep[changed.any(axis=1)].all()
    assert f1(result.tag_score > 0.5, data.given != data.truth) > 0.9
    assert (result.tag_score <= result.score[:, None] + 1e-6).all()
    assert (nf.detect(data.x, data.given, action="mask").labels == data.given).all()


@pytest.mark.parametrize("lost", [True, False])
def test_missing_and_extra_tags_have_their_own_rates(lost):
    data = tagged(0)
    flipped = (np.random.default_rng(1).random(data.truth.shape) < 0.08) & (data.truth == lost)
    result = nf.detect(data.x, (data.truth > 0) ^ flipped)
    _, missing, extra = result._findings.tag_counts().sum(axis=1)
    assert (missing if lost else extra) == pytest.approx(flipped.sum(), rel=0.25)
    assert (extra if lost else missing) < 0.15 * flipped.sum()


@pytest.mark.parametrize(("tags", "companions"), [(3, 0), (8, 0), (8, 2)])
def test_a_tag_in_its_rivals_place_is_found_with_the_right_suggestion(tags, companions, device):
    rivals, others = blobs(0.1, (960 // tags,) * tags), tagged(0, 960, 2)
    x = np.hstack([rivals.x, others.x[:, :companions]])
    given, truth = (
        np.hstack([np.eye(tags)[labels], others.truth[:, :companions]])
        for labels in (rivals.given, rivals.truth)
    )
    result = nf.detect(x, given, task="multilabel", device=device)
    assert f1(result.flagged, rivals.wrong) > 0.9
    assert (result.suggested == truth).all(axis=1)[result.flagged].mean() > 0.95
    assert (result.labels == truth)[~rivals.wrong].mean() > 0.999
    assert nf.detect(x, truth, task="multilabel", device=device).flagged.mean() < 0.01


def test_what_other_tags_say_equals_refitting_without_the_sample():
    data = tagged(size=200)
    tags, rows = scipy.sparse.csr_array(data.given), torch.arange(200)
    evidence = TagEvidence(Space.of(data.x), tags, rows, 64)
    present, support = evidence.read(rows)
    residuals = (present.float() - support.clamp(0, 1)).double().numpy()
    found, penalty = evidence.entries(rows), 10 + (residuals**2).sum(0).mean() / 2
    for entry in range(0, 1200, 97):
        row, tag = int(found.places[entry]), int(found.tags[entry])
        others = np.delete(residuals, tag, axis=1)
        ridge = Ridge(penalty, fit_intercept=False)
        ridge.fit(np.delete(others, row, axis=0), np.delete(residuals[:, tag], row))
        assert float(found.terms[entry, BLIND_TERMS]) == pytest.approx(
            ridge.predict(others[[row]])[0], abs=1e-4
        )


def test_thousands_of_tags():
    rng = np.random.default_rng(0)
    topics = rng.integers(150, size=3000)
    x = rng.normal(size=(150, 32))[topics] * 3 + rng.normal(size=(3000, 32))
    lists = [[topic, 200 + topic] for topic in topics.tolist()]
    for row in range(300):
        del lists[row][row % 2]
    for row in range(1000, 3000):
        lists[row].append(row)
    result = nf.detect(x, lists)
    assert f1(result.flagged, np.arange(3000) < 300) > 0.85


def test_a_prediction_is_suggested_but_never_trained_on():
    data = measured()
    result = nf.detect(data.x, data.given)
    np.testing.assert_array_equal(result.labels, data.given)
    np.testing.assert_array_equal(result.keep, ~result.flagged)
    assert result.suggested.dtype == np.float32
    assert np.median(np.abs(result.suggested - data.truth)[result.flagged]) < 0.4
    np.testing.assert_array_equal(result.suggested[result.keep], data.given[result.keep])


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (-1e6, 1e12)])
def test_the_scale_of_the_targets_has_no_say(scale, shift):
    data = measured()
    scaled = nf.detect(data.x, data.given.astype(float) * scale + shift)
    assert f1(scaled.flagged, nf.detect(data.x, data.given).flagged) > 0.98


def test_a_skewed_target_shows_a_slipped_decimal_point_at_any_size():
    data = measured(0)
    truth, wrong = np.exp(data.truth / 2), np.arange(800) % 12 == 0
    assert f1(nf.detect(data.x, truth * np.where(wrong, 10, 1)).flagged, wrong) > 0.9
    assert nf.detect(data.x, truth).flagged.mean() < 0.01


def test_hard_and_extreme_samples_are_no_errors():
    data, rng = measured(size=2000), np.random.default_rng(3)
    wrong = data.wrong
    hard = (data.x[:, 3] > 0.8) & ~wrong
    data.given[hard] += rng.normal(size=hard.sum())
    data.x[:3, 0], data.given[:3] = [9, -12, 20], [18, -24, 40]
    result = nf.detect(data.x, data.given)
    assert result.flagged[hard].mean() < 0.1
    assert result.flagged[hard & (data.x[:, 3] > 1.5)].mean() < 0.05
    assert not result.flagged[:3].any()
    assert result.flagged[3:][wrong[3:]].mean() > 0.8


def test_a_value_that_most_samples_share_makes_no_other_an_error():
    data = measured(0, 2000)
    sales = np.maximum(data.truth + np.random.default_rng(1).normal(size=2000) - 1.5, 0) ** 2
    assert nf.detect(data.x, sales).flagged.mean() < 0.02


def test_of_several_targets_the_wrong_one_gets_the_suggestion():
    data = measured()
    other = 1e4 * (data.x[:, 4] + 0.1 * np.random.default_rng(1).normal(size=800))
    result = nf.detect(data.x, np.stack([other, data.given], axis=1))
    assert f1(result.flagged, data.wrong) > 0.9
    changed = (result.suggested != result.given)[result.flagged & data.wrong]
    assert changed[:, 1].all()
    assert changed[:, 0].mean() < 0.05


def test_a_known_rate_finds_near_misses_that_pass_for_a_heavy_tail():
    data, rng = measured(0), np.random.default_rng(1)
    wrong = rng.random(800) < 0.1
    given = data.truth + wrong * rng.choice([-1, 1], 800) * rng.uniform(0.7, 1.2, 800)
    assert f1(nf.detect(data.x, given, method=nf.NoiseModel(0.1)).flagged, wrong) > 0.6


@pytest.mark.parametrize("make", [tagged, measured])
@pytest.mark.parametrize("size", [3, 12, 60])
def test_a_few_clean_samples_are_left_alone(make, size):
    data = make(0, size)
    assert nf.detect(data.x, data.given).flagged.sum() <= 1


def test_a_column_that_repeats_the_target_is_left_out():
    data = measured()
    frame = pd.DataFrame(data.x).assign(cents=100.0 * data.given.astype(float), price=data.given)
    result = nf.detect(frame, "price")
    assert "'cents'" in " ".join(result.notes)
    assert f1(result.flagged, data.wrong) > 0.9


def test_no_column_is_taken_for_sets_that_never_repeat():
    data = tagged(size=100)
    lists = [[*np.flatnonzero(hot), 10 + row] for row, hot in enumerate(data.given)]
    assert "Left out" not in " ".join(nf.detect(np.c_[data.x, data.x[:, 0] > 0], lists).notes)
