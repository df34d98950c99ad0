"""What the user knows about the labels, beside the data."""

from dataclasses import dataclass

import torch

UNREVIEWED, DROPPED = -1, -2


@dataclass(frozen=True)
class Knowledge:
    """One entry a sample.

    Attributes:
        verified: The true class that a person named; or UNREVIEWED; or DROPPED, where the label
            is wrong and none of these classes is right.
        pred_probs: (n, classes): out-of-sample probabilities from the user's own model.
    """

    verified: torch.Tensor
    pred_probs: torch.Tensor | None = None

    @classmethod
    def none(cls, labels: torch.Tensor) -> "Knowledge":
        return cls(torch.full_like(labels, UNREVIEWED))

    def merged(self, chosen: torch.Tensor, stand_in: torch.Tensor) -> "Knowledge":
        """For the ``chosen`` rows, where row i is represented by ``chosen[stand_in[i]]``."""
        verified, reviewed = self.verified[chosen], self.verified != UNREVIEWED
        verified.scatter_reduce_(
            0, stand_in[reviewed], self.verified[reviewed], "amax", include_self=False
        )
        return Knowledge(verified, None if self.pred_probs is None else self.pred_probs[chosen])
