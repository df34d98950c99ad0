"""The default method: evidence that excludes a sample's own label, seen through estimated noise."""

from dataclasses import dataclass, replace

import torch

from noisyfilter.embed.probe import MAX_LANDMARKS
from noisyfilter.embed.votes import NEIGHBOURS
from noisyfilter.methods.contract import Verdict
from noisyfilter.methods.noise_model import screening
from noisyfilter.methods.noise_model.flagging import flags
from noisyfilter.methods.noise_model.knowledge import Knowledge
from noisyfilter.methods.noise_model.near_copies import (
    SPARE_NEIGHBOURS,
    near_copies,
    share_with_copies,
)
from noisyfilter.methods.noise_model.numbers.posterior import number_posterior
from noisyfilter.methods.noise_model.posterior import class_posterior
from noisyfilter.methods.noise_model.tags.posterior import tag_posterior
from noisyfilter.methods.signal import NO_SIGNAL, UNCERTAIN
from noisyfilter.runtime.checks import check_number
from noisyfilter.runtime.threads import single_threaded_numpy
from noisyfilter.search import Space

__all__ = ["Knowledge", "NoiseModel", "infer"]

POSTERIORS = {
    "multiclass": class_posterior,
    "multilabel": tag_posterior,
    "regression": number_posterior,
}
WIDE_INTERVAL = 0.1
# Near-copies are few if under this share of the rows has any.
FEW_COPIES = 0.02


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
        knowledge = replace(knowledge or Knowledge.none(labels), noise_rate=self.noise_rate)
        if not space.shows_copies or not _may_hold_copies(space):
            return infer(space, labels, knowledge)
        neighbours = space.neighbours(NEIGHBOURS + SPARE_NEIGHBOURS)
        classes = labels if knowledge.values is None else torch.zeros_like(labels)
        first = space.team.lead(lambda: near_copies(neighbours, labels, classes)).to(space.device)
        chosen, stand_in = first.unique(return_inverse=True)
        knowledge = knowledge.merged(chosen, stand_in)
        return infer(space.subset(chosen, NEIGHBOURS), labels[chosen], knowledge).take(stand_in)


def _may_hold_copies(space: Space) -> bool:
    """On large data, a few near-copies sway no fit, and are only kept from voting."""
    if len(space) <= screening.SCREEN_ABOVE:
        return True
    k = NEIGHBOURS + SPARE_NEIGHBOURS
    distances = space.spot_check(k).found.distances[:, :k]
    return space.team.lead(lambda: share_with_copies(distances) > FEW_COPIES)


def infer(
    space: Space,
    labels: torch.Tensor,
    knowledge: Knowledge | None = None,
    landmarks: int = MAX_LANDMARKS,
) -> Verdict:
    knowledge = knowledge or Knowledge.none(labels)
    with single_threaded_numpy():
        found = POSTERIORS[knowledge.task](space, labels, knowledge, landmarks)
    flagged, (low, high) = flags(found.score, found.rates.likely), found.rates.interval(found.score)
    note = UNCERTAIN if high - low > WIDE_INTERVAL else None
    return Verdict(
        flagged,
        found.score,
        found.rival,
        found.sure,
        found.predicted,
        calibrated=True,
        note=note if found.has_signal or flagged.any() else NO_SIGNAL,
        noise_interval=(low, high),
        agreement=found.agreement,
        blame=found.blame,
    )
