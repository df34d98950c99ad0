"""Predictors of numbers that leave each sample's own target out, and their best mix."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse
import torch
lazy from sklearn.ensemble import RandomForestRegressor

from noisyfilter.embed.probe import Probe
from noisyfilter.methods.noise_model import forest
from noisyfilter.methods.noise_model.numbers.scales import typical


class Source(NamedTuple):
    """Predictions for the fitted rows, each without its own target; and for other features."""

    held_out: torch.Tensor
    of_others: Callable[[torch.Tensor], torch.Tensor]


def ridge(probe: Probe, targets: torch.Tensor) -> Source:
    ridge = probe.fit(scipy.sparse.csr_array(targets.cpu().numpy()))
    return Source(
        ridge.held_out() + ridge.mean, lambda others: ridge.of_others(others) + ridge.mean
    )


def plus(first: Source, second: Source) -> Source:
    return Source(
        first.held_out + second.held_out, lambda x: first.of_others(x) + second.of_others(x)
    )


def trees(features: torch.Tensor, targets: torch.Tensor) -> Source:
    count = forest.FIT_ROWS
    grown = forest.grown(RandomForestRegressor, features[:count], targets[:count].squeeze(1))

    def shaped(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(targets).view(-1, targets.shape[1])

    def predict(others: torch.Tensor) -> torch.Tensor:
        return shaped(grown.predict(others.cpu().numpy())) if len(others) else targets[:0]

    return Source(torch.cat([shaped(grown.oob_prediction_), predict(features[count:])]), predict)


def best_mix(guesses: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """(targets, sources): the weighted mean of the sources that fits each target best."""
    misses = (guesses - targets[..., None]).permute(1, 0, 2).cpu().double()
    misses /= typical(misses.abs().flatten(1).T)[:, None, None]
    misses /= misses.abs().amin(dim=2, keepdim=True).clamp(min=1)  # What all miss may be wrong.
    # A row of ones holds the weights' sum, and a root makes the loss nearer the absolute one.
    misses /= misses.abs().mean(dim=2, keepdim=True).clamp(min=1).sqrt()
    wanted = np.append(np.zeros(misses.shape[1]), 1)
    weights = [
        scipy.optimize.nnls(np.vstack([part, np.ones(part.shape[1])]), wanted)[0]
        for part in misses.numpy()
    ]
    return torch.from_numpy(np.stack([each / each.sum() for each in weights])).to(guesses)
