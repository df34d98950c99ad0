"""Comparing views of a sample by how well they predict its held-out labels."""

from dataclasses import dataclass

import numpy as np
import torch

from noisyfilter.embed.leave_one_out import votes_and_probe
from noisyfilter.search import Space

LANDMARKS = 192
MIN_ROWS_PER_CLASS = 20


@dataclass(frozen=True)
class ScoringSet:
    """The rows of a sample that views are compared on, and their classes."""

    rows: torch.Tensor
    labels: torch.Tensor
    search: str

    @classmethod
    def pick(cls, codes: np.ndarray, size: int, search: str, seed: int) -> "ScoringSet":
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(codes >= 0))
        sizes = np.bincount(codes[rows], minlength=1)
        if len(sizes) * MIN_ROWS_PER_CLASS > size:  # Better a few classes whole than all thinly.
            rows = rows[np.lexsort((codes[rows], -sizes[codes[rows]]))]
        rows = np.sort(rows[:size])
        labels = np.unique(codes[rows], return_inverse=True)[1]
        return cls(torch.from_numpy(rows), torch.from_numpy(labels), search)

    @property
    def usable(self) -> bool:
        return len(self.labels) >= 10 and bool(self.labels.max() > 0)

    def score(self, features: torch.Tensor) -> float:
        """The share of the labels' variance that held-out predictions explain."""
        labels = self.labels.to(features.device)
        space = Space.of(features, self.search)
        candidates, (votes, probed) = votes_and_probe(space, labels, None, LANDMARKS)
        prior = torch.bincount(labels) / len(labels)
        predicted = (votes + probed) / 2 - prior[candidates]
        actual = (candidates == labels[:, None]).float() - prior[candidates]
        covariance = (predicted * actual).sum().clamp(min=0)
        variances = predicted.square().sum() * len(labels) * (1 - prior.square().sum())
        return float(covariance.square() / variances.clamp(min=1e-12))


def best_of(scores: list[float], rows: int) -> int:
    """The first of the scores that no later one beats by more than its sampling error."""
    best = 0
    for index, score in enumerate(scores):
        if score - (1 - score) * (score / rows) ** 0.5 > scores[best]:
            best = index
    return best
