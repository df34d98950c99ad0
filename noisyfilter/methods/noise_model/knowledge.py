"""What the user knows about the labels, beside the data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from noisyfilter.data.targets import Classes, Targets

UNREVIEWED, DROPPED = -1, -2
MAX_VERDICTS = 4096


@dataclass(frozen=True)
class Knowledge:
    """``verified`` and ``pred_probs`` have one entry a sample.

    Attributes:
        verified: The true label that a person named; or UNREVIEWED; or DROPPED, where the label
            is wrong and none of these classes is right.
        pred_probs: (n, classes): out-of-sample probabilities from the user's own model.
        task, values: The kind of target, and for tags and numbers what each label stands for.
        noise_rate: The share of wrong labels.
    """

    verified: torch.Tensor
    pred_probs: torch.Tensor | None = None
    task: str = Classes.task
    values: Any = None
    noise_rate: float | None = None

    @classmethod
    def none(cls, labels: torch.Tensor) -> Knowledge:
        return cls(torch.full_like(labels, UNREVIEWED))

    @classmethod
    def of(cls, targets: Targets, codes: np.ndarray, verified: torch.Tensor) -> Knowledge:
        """Where label i stands for ``codes[i]``."""
        values = None if isinstance(targets, Classes) else targets.values[codes]
        return cls(verified, task=targets.task, values=values)

    def merged(self, chosen: torch.Tensor, stand_in: torch.Tensor) -> Knowledge:
        """For the ``chosen`` rows, where row i is represented by ``chosen[stand_in[i]]``."""
        verified, reviewed = self.verified[chosen], self.verified != UNREVIEWED
        verified.scatter_reduce_(
            0, stand_in[reviewed], self.verified[reviewed], "amax", include_self=False
        )
        pred_probs = None if self.pred_probs is None else self.pred_probs[chosen]
        return replace(self, verified=verified, pred_probs=pred_probs)

    def verdicts(self, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows that a person has ruled on, and whether each label was wrong."""
        reviewed = (self.verified != UNREVIEWED).nonzero()[:MAX_VERDICTS, 0]
        return reviewed, self.verified[reviewed] != labels[reviewed]
