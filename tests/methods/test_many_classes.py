import numpy as np
import pytest
import torch

import noisyfilter as nf
from helpers import Data, corrupt, f1
from noisyfilter.methods.noise_model import screening
from noisyfilter.methods.noise_model.bands import Bands
from noisyfilter.methods.noise_model.evidence import gather_evidence
from noisyfilter.methods.noise_model.transitions import confused_transitions
from noisyfilter.search import Space


def scattered(classes, gap, noise, rows=4000, width=32, modes=1):
    """Gaussian clusters whose centres lie about ``gap`` apart, ``modes`` of them to a class."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(classes * modes, width)) * gap / (2 * width) ** 0.5
    cluster = np.arange(rows) % len(centres)
    x, truth = centres[cluster] + rng.normal(size=(rows, width)), cluster % classes
    return Data(x.astype(np.float32), corrupt(truth, noise), truth)


@pytest.mark.parametrize("classes", [2, 10, 11, 12, 19, 77, 1000, 20_000])
def test_every_class_beyond_the_candidates_lies_in_one_band(classes):
    candidates = min(classes, 10)
    bands = Bands.beyond(candidates, classes, torch.device("cpu"))
    shares = bands.shares(torch.arange(classes - candidates))
    assert ((shares > 0).sum(dim=0) == 1).all()
    np.testing.assert_allclose(shares.sum(dim=1), 1, rtol=1e-4)
    assert (bands.depths.diff() > 0).all()


@pytest.mark.parametrize("screened", [False, True])
@pytest.mark.parametrize(("classes", "gap"), [(100, 5), (300, 6)])
def test_a_little_noise_is_found_among_many_overlapping_classes(
    classes, gap, screened, device, monkeypatch
):
    monkeypatch.setattr(screening, "SCREEN_ABOVE", 5000 if screened else 10_000)
    data = scattered(classes, gap, 0.05, rows=6000)
    result = nf.detect(data.x, data.given, embed=None, device=device)
    assert f1(result.flagged, data.wrong) > 0.75
    assert result.noise_rate == pytest.approx(0.05, abs=0.02)


def test_errors_among_like_classes_are_found_though_each_pair_has_few(device):
    rng, truth = np.random.default_rng(0), np.arange(2400) % 120
    families = 3 * rng.normal(size=(30, 32))[truth // 4]
    x = families + 0.7 * rng.normal(size=(120, 32))[truth] + rng.normal(size=(2400, 32))
    wrong = rng.random(2400) < 0.1
    given = truth - truth % 4 + (truth + wrong * rng.integers(1, 4, 2400)) % 4
    assert f1(nf.detect(x, given, embed=None, device=device).flagged, wrong) > 0.8
    assert nf.detect(x, truth, embed=None, device=device).flagged.mean() < 0.01


@pytest.mark.parametrize("one_way", [False, True])
def test_the_errors_of_each_class_are_shared_out_whole(one_way):
    data = scattered(40, 4, 0.05, rows=1200)
    evidence = gather_evidence(Space.of(data.x), torch.tensor(data.given))
    shape, classes = confused_transitions(evidence, evidence.predicted, one_way), torch.arange(40)
    np.testing.assert_allclose(shape.share(classes[:, None], classes).sum(dim=1), 1, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:noisyfilter")
@pytest.mark.parametrize(
    ("gap", "width", "modes"), [(0, 32, 1), (2, 32, 1), (3, 32, 1), (6, 3, 1), (5, 8, 5)]
)
def test_weak_features_do_not_make_many_clean_classes_look_noisy(gap, width, modes):
    data = scattered(100, gap, 0, width=width, modes=modes)
    assert nf.detect(data.x, data.given, embed=None).flagged.mean() < 0.01


def test_the_cut_edge_test_with_hundreds_of_classes():
    rng, truth = np.random.default_rng(0), np.arange(2600) % 260
    x = 10 * rng.normal(size=(260, 8))[truth] + rng.normal(size=(2600, 8))
    given = corrupt(truth, 0.05)
    result = nf.detect(x, given, embed=None, method=nf.CutEdge(nf.KRNG(2)))
    assert result.score[given != truth].mean() > result.score[given == truth].mean()
