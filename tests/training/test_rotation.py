"""Doubtful samples take turns, until the model is seen to memorise them."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import noisyfilter as nf
from helpers import assert_obeys, assert_same, blobs, digits, served
from noisyfilter.training.rotation import Rotation


@pytest.fixture(scope="module")
def findings():
    found = nf.detect(*blobs(0, (1000,) * 3)[:2])._findings
    found.score = np.random.default_rng(0).random(3000).astype(np.float32)
    return found


def turns(findings, epochs):
    rotation, kept = Rotation.start(3000), []
    for epoch in range(epochs):
        rotation, decided = rotation.turn(findings, 0, epoch)
        kept.append(decided.keep)
    return rotation, np.mean(kept, axis=0)


def test_a_doubtful_sample_is_served_as_often_as_its_label_is_likely_right(findings):
    share, doubtful = turns(findings, 200)[1], findings.score > 0.3
    assert (share[~doubtful] == 1).all()
    assert np.abs(share - (1 - findings.score))[doubtful].mean() < 0.03


@pytest.mark.parametrize(("gain", "seen"), [(0, False), (0.02, False), (0.3, True)])
def test_memory_shows_in_the_labels_that_luck_served_more(findings, gain, seen):
    rotation, share = turns(findings, 10)
    agreement = 0.5 * (1 - findings.score) + gain * share
    agreement += 0.05 * np.random.default_rng(1).normal(size=3000)
    assert rotation.shows_memory(agreement, findings.score) == seen


class Learner(nn.Module):
    """Has no features until it is told so, and then has its true class's as well as the pixels."""

    def __init__(self):
        super().__init__()
        self.head, self.skill = nn.Linear(10, 10), 0

    def forward(self, images):
        return self.head(self.skill * images[:, 0, 0, :10].frac())


def test_turns_begin_once_a_model_has_learnt_from_pixels_and_survive_a_resume():
    data, rng = digits(0.3), np.random.default_rng(0)
    images = (16 * data.x.reshape(-1, 1, 8, 8) + rng.normal(0, 8, (1797, 1, 8, 8))).round()
    images = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
    hint = 0.3 * np.eye(10)[data.truth] + 0.1 * rng.normal(size=(1797, 10))
    images[:, 0, 0] = 1e-3 * hint
    dataset = TensorDataset(
        torch.tensor(images).float(), torch.tensor(data.given), torch.arange(1797)
    )
    loader, other, model = (
        *(DataLoader(nf.FilteredDataset(dataset), 64) for _ in range(2)),
        Learner(),
    )
    cleaner, resumed, keeps = nf.NoiseFilter(loader, model), nf.NoiseFilter(other, model), []
    cleaner.step(0)
    model.skill = 1000
    for epoch in range(1, 7):
        resumed.load_state_dict(cleaner.state_dict())
        cleaner.step(epoch)
        resumed.step(epoch)
        assert_obeys(cleaner.result, *served(loader))
        assert_same(resumed.result, cleaner.result)
        keeps.append(cleaner.result.keep)
    assert [row["epoch"] for row in cleaner.history] == [0, 4]
    assert (keeps[1] != keeps[2]).any()
    assert (keeps[4] != keeps[5]).any()
