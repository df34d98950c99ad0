"""What training is served, and when passes run."""

import logging
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import noisyfilter as nf
from helpers import blobs, corrupt, f1
from noisyfilter.training.summary import log_summary


def stepped(data, **options):
    cleaner = nf.NoiseFilter(data.loader(), **options)
    cleaner.step(0)
    return cleaner.result


def test_rare_noise_is_masked_more_widely_than_it_is_flagged():
    data = blobs(0.08, (1000,) * 3, gap=2.5)
    options = {"action": "mask", "method": nf.NoiseModel(0.08)}
    result, once = stepped(data, **options), nf.detect(data.x, data.given, **options)
    np.testing.assert_array_equal(result.flagged, once.flagged)
    assert not result.keep[result.flagged].any()
    assert (~result.keep & ~result.flagged).any()
    assert data.wrong[result.keep].sum() < data.wrong[once.keep].sum()
    assert result.score[~result.keep].min() > 0.3


def test_under_heavy_noise_doubtful_labels_are_flagged_but_kept():
    data = blobs(0.5, (400,) * 8, gap=2)
    result = stepped(data, action="mask", method=nf.NoiseModel(0.5))
    assert result.flagged[~result.keep].all() and (result.flagged & result.keep).any()
    assert data.wrong[~result.keep].mean() > data.wrong[result.flagged].mean()


def filter_on(features, labels, **options):
    loader = DataLoader(nf.FilteredDataset(list(enumerate(labels))), 600)
    return nf.NoiseFilter(loader, embed=lambda rows: features[rows], **options)


def test_scores_over_passes_rank_better_than_the_last_pass_alone():
    truth = np.arange(2000) % 5
    given, features = corrupt(truth, 0.3), torch.empty(2000, 5)
    cleaner = filter_on(features, given, every=1)
    for epoch in range(3):
        features.copy_(torch.randn(2000, 5) + 2.5 * torch.eye(5)[truth])
        cleaner.step(epoch)
    averaged, alone = (
        f1(result.score > np.quantile(result.score, 0.7), given != truth)
        for result in (cleaner.result, nf.detect(features, given))
    )
    assert averaged > alone + 0.01


@pytest.mark.parametrize(("first_gap", "vouches"), [(4, True), (0, False)])
def test_an_earlier_pass_vouches_for_a_label_only_if_it_saw_the_noise(first_gap, vouches):
    truth = np.arange(2000) % 5
    given, scatter = corrupt(truth, 0.3), torch.randn(2000, 5)
    features = scatter + first_gap * torch.eye(5)[truth]
    victim = np.flatnonzero((given == truth) & (scatter.norm(dim=1) < 1.5).numpy())[0]
    cleaner = filter_on(features, given, every=1)
    cleaner.step(0)
    features.copy_(scatter + 6 * torch.eye(5)[truth])
    features[victim] = 6 * torch.eye(5)[truth[victim] - 1]
    cleaner.step(1)
    assert cleaner.result.score[victim] == pytest.approx(0.5 if vouches else 1, abs=0.1)


@pytest.mark.parametrize(
    ("epochs", "drift", "fewest", "most"), [(3, 3, 3, 3), (300, 0.3, 4, 14), (30, 1e-3, 1, 1)]
)
def test_passes_follow_the_change_in_the_features(epochs, drift, fewest, most):
    data = blobs(sizes=(40,) * 3)
    features = torch.tensor(data.x)
    cleaner = filter_on(features, data.given, method="krng")
    for epoch in range(epochs):
        cleaner.step(epoch)
        turn = drift * torch.randn(8, 8) / 8
        features.copy_(features @ torch.matrix_exp(turn - turn.T))
    assert fewest <= len(cleaner.history) <= most


def test_a_run_ends_with_one_summary(caplog):
    cleaner = nf.NoiseFilter(blobs().loader())
    assert "No pass" in repr(cleaner)
    for epoch in range(2):
        cleaner.step(epoch)
    caplog.clear()
    with caplog.at_level(logging.INFO, "noisyfilter"):
        log_summary()
        log_summary()
    [line] = caplog.messages
    for text in (line, repr(cleaner)):
        assert "60 of 600" in text and "60 relabeled" in text and "90% interval" in text


def test_a_plain_script_gives_the_summary_as_it_exits():
    script = """
import torch, noisyfilter as nf
labels = torch.arange(60) % 2
data = list(zip(torch.randn(60, 2) + 9 * labels[:, None], labels))
cleaner = nf.NoiseFilter(torch.utils.data.DataLoader(nf.FilteredDataset(data)), embed=None)
cleaner.step(0)
cleaner.step(1)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "end of run: 1 pass(es)" in run.stderr.splitlines()[-1]
