"""The default method: evidence that excludes a sample's own label, seen through estimated noise."""

from dataclasses import dataclass

import torch

from noisyfilter.embed.leave_one_out import NEIGHBOURS
from noisyfilter.embed.probe import MAX_LANDMARKS
from noisyfilter.methods.contract import Verdict
from noisyfilter.methods.noise_model.evidence import gather_evidence
from noisyfilter.methods.noise_model.flagging import flags
from noisyfilter.methods.noise_model.knowledge import Knowledge
from noisyfilter.methods.noise_model.near_copies import near_copies
from noisyfilter.methods.noise_model.posterior import label_posterior
from noisyfilter.methods.outliers import remoteness
from noisyfilter.methods.signal import NO_SIGNAL, UNCERTAIN, beats_chance
from noisyfilter.runtime.checks import check_number
from noisyfilter.search import Space

__all__ = ["Knowledge", "NoiseModel", "infer"]

# A wrong new label costs seven times what masking a sample does.
RELABEL_ABOVE = 0.875
WIDE_INTERVAL = 0.1
# Searched beyond the voters, to take the places of near-copies.
SPARE_NEIGHBOURS = 8


@dataclass(frozen=True)
class NoiseModel:
    """Estimates the noise process, and from it the probability that each label is wrong.

    Args:
        noise_rate: The share of wrong labels, where it is known.

    >>> import numpy as np, noisyfilter as nf
    >>> labels = np.arange(300) % 3
    >>> x = np.random.default_rng(0).normal(size=(300, 3)) + 10 * np.eye(3)[labels]
    >>> labels[7] = 0
    >>> np.flatnonzero(nf.detect(x, labels, method=nf.NoiseModel()).flagged).tolist()
    [7]
    """

    noise_rate: float | None = None

    def __post_init__(self) -> None:
        if self.noise_rate is not None:
            check_number("noise_rate", self.noise_rate, 1, zero=True)

    def judge(
        self, space: Space, labels: torch.Tensor, knowledge: Knowledge | None = None
    ) -> Verdict:
        if not space.shows_copies:
            return infer(space, labels, knowledge, self.noise_rate)
        neighbours = space.neighbours(NEIGHBOURS + SPARE_NEIGHBOURS)
        first = space.team.lead(lambda: near_copies(neighbours, labels)).to(space.device)
        chosen, stand_in = first.unique(return_inverse=True)
        knowledge = (knowledge or Knowledge.none(labels)).merged(chosen, stand_in)
        verdict = infer(
            space.subset(chosen, NEIGHBOURS), labels[chosen], knowledge, self.noise_rate
        )
        return verdict.take(stand_in)


def infer(
    space: Space,
    labels: torch.Tensor,
    knowledge: Knowledge | None = None,
    known_rate: float | None = None,
    landmarks: int = MAX_LANDMARKS,
) -> Verdict:
    knowledge = knowledge or Knowledge.none(labels)
    evidence = gather_evidence(space, labels, knowledge.pred_probs, landmarks)
    score, rival, support, agreement, rates = label_posterior(
        evidence, knowledge.verified, known_rate
    )
    flagged, (low, high) = flags(score, rates.likely), rates.interval(score)
    sure = (support > RELABEL_ABOVE) & ~remoteness(space, labels)[0]
    note = UNCERTAIN if high - low > WIDE_INTERVAL else None
    if not flagged.any() and not beats_chance(evidence.predicted, labels):
        note = NO_SIGNAL
    return Verdict(
        flagged, score, rival, sure, evidence.predicted, True, note, (low, high), agreement
    )
