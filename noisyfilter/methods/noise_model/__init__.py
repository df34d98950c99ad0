"""The default method: evidence that excludes a sample's own label, seen through estimated noise."""

from dataclasses import dataclass, replace

import torch

from noisyfilter.methods.contract import Verdict
from noisyfilter.methods.noise_model.evidence import Witnesses
from noisyfilter.methods.noise_model.weighing import weigh
from noisyfilter.methods.outliers import remoteness
from noisyfilter.search import Space

__all__ = ["NoiseModel", "Witnesses", "weigh"]


@dataclass(frozen=True)
class NoiseModel:
    """Estimates the noise process, and from it the probability that each label is wrong.

    A label is flagged when it is more likely wrong than right. Where the features cannot tell
    noise from overlap, it flags less or nothing, and says so.

    >>> import numpy as np, noisyfilter as nf
    >>> labels = np.arange(300) % 3
    >>> x = np.random.default_rng(0).normal(size=(300, 3)) + 10 * np.eye(3)[labels]
    >>> labels[7] = 0
    >>> np.flatnonzero(nf.detect(x, labels, method=nf.NoiseModel()).flagged).tolist()
    [7]
    """

    def judge(self, space: Space, labels: torch.Tensor) -> Verdict:
        verdict = weigh(Witnesses(space, int(labels.max()) + 1), labels, space.model_epochs)
        if not verdict.calibrated:
            return verdict
        remote, outlier = remoteness(space, labels)
        return replace(
            verdict,
            flagged=verdict.flagged | outlier,
            score=torch.where(outlier, verdict.score.clamp(min=0.5), verdict.score),
            sure=None if verdict.sure is None else verdict.sure & ~remote,
        )
