import numpy as np
import pytest
import torch

import noisyfilter as nf
from helpers import Data, corrupt, f1
from noisyfilter.methods.noise_model import screening
from noisyfilter.methods.noise_model.bands import Bands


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
