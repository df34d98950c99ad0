"""Comparing views of a sample by how well they predict its held-out labels."""

from dataclasses import dataclass

import numpy as np
import torch

from noisyfilter.methods.noise_model import infer
from noisyfilter.methods.noise_model.evidence import votes_and_probe
from noisyfilter.search import Space

LANDMARKS = 192
MIN_ROWS_PER_CLASS = 20
SURELY_WRONG = 0.9
# Honest features side with hardly any of the labels known to be wrong.
MEMORISED_SHARE, MIN_KNOWN_ERRORS = 0.2, 20


@dataclass(frozen=True)
class Panel:
    """The rows of a sample that views are compared on, and their classes."""

    rows: torch.Tensor
    labels: torch.Tensor
    search: str

    @classmethod
    def pick(cls, codes: np.ndarray, size: int, search: str, seed: int) -> "Panel":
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
        candidates, support = self._held_out(features)
        prior = torch.bincount(labels) / len(labels)
        predicted = support - prior[candidates]
        actual = (candidates == labels[:, None]).float() - prior[candidates]
        covariance = (predicted * actual).sum().clamp(min=0)
        variances = predicted.square().sum() * len(labels) * (1 - prior.square().sum())
        return float(covariance.square() / variances.clamp(min=1e-12))

    def sure_errors(self, features: torch.Tensor) -> torch.Tensor:
        verdict = infer(
            Space.of(features, self.search), self.labels.to(features.device), landmarks=LANDMARKS
        )
        errors: torch.Tensor = verdict.flagged & (verdict.score > SURELY_WRONG)
        return errors.cpu()

    def has_memorised(self, features: torch.Tensor, errors: torch.Tensor) -> bool:
        """Whether ``features`` put known errors among the class that they were wrongly given."""
        if errors.sum() < MIN_KNOWN_ERRORS:
            return False
        candidates, support = self._held_out(features)
        agrees = (
            candidates.gather(1, support.argmax(dim=1, keepdim=True))[:, 0].cpu() == self.labels
        )
        # Weak features side with some errors by luck, and then miss as many right labels.
        luck = (1 - agrees[~errors].float().mean()) / int(self.labels.max())
        return bool(agrees[errors].float().mean() > MEMORISED_SHARE + luck)

    def _held_out(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        space, labels = Space.of(features, self.search), self.labels.to(features.device)
        candidates, (votes, probed) = votes_and_probe(space, labels, None, LANDMARKS)
        return candidates, (votes + probed) / 2


def best_of(scores: list[float], rows: int) -> int:
    """The first of the scores that no later one beats by more than its sampling error."""
    best = 0
    for index, score in enumerate(scores):
        if score - (1 - score) * (score / rows) ** 0.5 > scores[best]:
            best = index
    return best
