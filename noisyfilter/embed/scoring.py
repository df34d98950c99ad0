"""Comparing views of a sample by how well they predict its held-out labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from noisyfilter.data.targets import Targets
from noisyfilter.embed.probe import Probe
from noisyfilter.embed.votes import NEIGHBOURS, mean_of_neighbours
from noisyfilter.search import Space

LANDMARKS = 192
MIN_ROWS_PER_CLASS = 20


@dataclass(frozen=True)
class ScoringSet:
    """The rows of a sample that views are compared on. ``targets`` are the whole sample's."""

    rows: torch.Tensor
    targets: Targets
    search: str

    @classmethod
    def pick(cls, targets: Targets, size: int, search: str, seed: int) -> ScoringSet:
        codes = targets.class_of(targets.codes)
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(codes >= 0))
        sizes = np.bincount(codes[rows], minlength=1)
        if len(sizes) * MIN_ROWS_PER_CLASS > size:  # Better a few classes whole than all thinly.
            rows = rows[np.lexsort((codes[rows], -sizes[codes[rows]]))]
        return cls(torch.from_numpy(np.sort(rows[:size])), targets, search)

    @property
    def codes(self) -> np.ndarray:
        return self.targets.codes[self.rows.numpy()]

    @property
    def usable(self) -> bool:
        return len(self.rows) >= 10 and len(np.unique(self.codes)) > 1

    @cached_property
    def outputs(self) -> Any:
        return self.targets.outputs(self.rows.numpy())

    def score(self, features: torch.Tensor) -> float:
        """The share of the targets' variance that held-out predictions explain."""
        space, outputs = Space.of(features, self.search), self.outputs
        ridge = Probe(space.features, outputs.shape[1], 0, LANDMARKS).fit(outputs)
        rows = torch.arange(len(space), device=space.device)
        votes = mean_of_neighbours(space.nearest(rows, NEIGHBOURS), outputs)
        predicted = ridge.held_out() + votes - ridge.mean
        actual = torch.from_numpy(outputs.toarray()).to(votes) - ridge.mean
        covariance = (predicted * actual).sum().clamp(min=0)
        variances = predicted.square().sum() * actual.square().sum()
        return float(covariance.square() / variances.clamp(min=1e-12))


def best_of(scores: list[float], rows: int) -> int:
    """The first of the scores that no later one beats by more than its sampling error."""
    best = 0
    for index, score in enumerate(scores):
        if score - (1 - score) * (score / rows) ** 0.5 > scores[best]:
            best = index
    return best
