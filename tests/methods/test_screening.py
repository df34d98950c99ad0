"""On large data, settling the plain labels cheaply changes next to nothing."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import noisyfilter as nf
from helpers import blobs, corrupt, f1
from noisyfilter.data.targets.classes import one_hot
from noisyfilter.embed import probe
from noisyfilter.methods.noise_model import screening
from noisyfilter.methods.noise_model.discriminant import Discriminant
from noisyfilter.search import Space


def rings():
    """No line parts these classes, so the discriminant is no guide."""
    x = np.random.default_rng(0).normal(size=(12_000, 3))
    truth = np.searchsorted([1.2, 1.9], np.linalg.norm(x, axis=1))
    return x, corrupt(truth, 0.15), truth


@pytest.mark.parametrize("make", [rings, lambda: blobs(0.15, (4000,) * 3, gap=4, pair=True)])
def test_the_verdict_is_that_of_judging_every_row(make, monkeypatch):
    x, given, truth = make()
    screened = nf.detect(x, given)
    monkeypatch.setattr(screening, "SCREEN_ABOVE", len(x))
    whole = nf.detect(x, given)
    assert f1(screened.flagged, given != truth) > f1(whole.flagged, given != truth) - 0.005
    assert screened.noise_rate == pytest.approx(whole.noise_rate, abs=0.01)


def test_settled_rows_do_not_inflate_the_rate_of_pair_noise():
    data = blobs(0.3, (2000,) * 8, gap=7, width=16, pair=True)
    assert nf.detect(data.x, data.given).noise_rate == pytest.approx(0.3, abs=0.01)


def test_near_copies_do_not_vouch_for_each_other():
    data, rng = blobs(0.15, (500,) * 3, gap=6, width=16), np.random.default_rng(0)
    rows = np.repeat(np.arange(1500), 8)
    x = data.x[rows] + 0.01 * rng.normal(size=(12_000, 16))
    assert f1(nf.detect(x, data.given[rows]).flagged, data.wrong[rows]) > 0.97


def test_sketched_leverages_keep_a_label_from_vouching_for_itself(monkeypatch):
    features = torch.randn(6000, 8)
    features[::50] *= 4  # Far from all others, these can be fitted exactly.
    labels = one_hot((features[:, :4] > 0).sum(dim=1).numpy() % 3)
    exact = probe.Probe(features, 3, 0).fit(labels).held_out()
    monkeypatch.setattr(probe, "KEPT_VALUES", 0)
    ridge = probe.Probe(features, 3, 0).fit(labels)
    assert len(ridge.basis) > 2 * probe.SKETCH_ROWS
    assert (ridge.held_out() - exact).abs().max() < 0.05


def test_the_discriminants_lead_equals_scikit_learns():
    data = blobs(0.1, (2000,) * 5, gap=3)
    labels, rows = torch.tensor(data.given), np.arange(10_000)
    lead = Discriminant(torch.tensor(data.x), labels, torch.tensor(rows)).lead()
    odds = LinearDiscriminantAnalysis(priors=[0.2] * 5).fit(data.x, data.given)
    odds = odds.decision_function(data.x)
    own = odds[rows, data.given]
    odds[rows, data.given] = -np.inf
    np.testing.assert_allclose(lead, own - odds.max(axis=1), atol=0.1)


def test_a_spot_check_is_exact_and_serves_the_plan_of_cells():
    space = Space.of(blobs(0, (4000,) * 3).x)
    rows, found = spot = space.spot_check(5)
    expected = torch.cdist(space.features[rows].double(), space.features.double())
    distances, ids = (part[:, 1:] for part in expected.topk(6, largest=False))
    assert (found.ids[:, :5] == ids).float().mean() > 0.999
    np.testing.assert_allclose(found.distances[:, :5], distances, rtol=1e-4)
    space.neighbours_of(rows, 5)
    assert space.spot_check(5) is spot


def test_the_neighbours_of_some_rows_equal_brute_force():
    space = Space.of(blobs(0, (4000,) * 3).x)
    rows = space.features[:, 0].argsort()[::37]
    expected = (
        torch.cdist(space.features[rows], space.features).topk(6, largest=False).indices[:, 1:]
    )
    found = space.neighbours_of(rows, 5).ids
    recall = (found[:, :, None] == expected[:, None]).any(dim=1).float().mean()
    assert recall > 0.75
    assert float(recall) == pytest.approx(space.recall, abs=0.06)


def test_the_discriminants_margins_equal_scikit_learns():
    data = blobs(0.1, (2000,) * 5, gap=3)
    rows = torch.arange(10_000)
    margins = Discriminant(torch.tensor(data.x), torch.tensor(data.given), rows).margins(rows[::7])
    model = LinearDiscriminantAnalysis(priors=[0.2] * 5).fit(data.x, data.given)
    odds = np.sort(model.decision_function(data.x[::7]), axis=1)
    np.testing.assert_allclose(margins * len(rows) / 2, odds[:, -1] - odds[:, -2], atol=0.1)


def test_a_focused_probe_favours_unclear_rows_and_leaves_each_label_out(monkeypatch):
    monkeypatch.setattr(probe, "FOCUSED_ROWS", 1500)
    features = torch.randn(9000, 4)
    labels, clarity = (features[:, 0] > 0).long().numpy(), features[:, 0].abs()
    labels[::5] ^= 1
    focused = probe.Probe(features, 2, 0, 64, lambda rows: clarity[rows])
    shares = focused.is_fitted[clarity.argsort()].view(5, -1).float().mean(dim=1)
    assert focused.is_fitted.sum() == 1500
    assert 1.8 < shares[0] / shares[-1] < probe.FOCUS

    row = focused.fitted[-1:]
    before = focused.fit(one_hot(labels)).held_out(row)
    labels[row] ^= 1
    torch.testing.assert_close(
        focused.fit(one_hot(labels)).held_out(row), before, atol=2e-3, rtol=0
    )
