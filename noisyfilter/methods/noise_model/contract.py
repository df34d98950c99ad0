"""What the noise model works out for each kind of target."""

from typing import Any, NamedTuple

import torch

from noisyfilter.methods.noise_model.averaging import RatePosterior

# A wrong new label costs seven times what masking a sample does.
RELABEL_ABOVE = 0.875


class LabelPosterior(NamedTuple):
    """One entry a sample.

    Attributes:
        score: The probability that the label is wrong.
        rival: The likeliest other target, as a row of ``Targets.values``.
        sure: Whether the rival is safe to train on.
        agreement: How far the features alone side with the given target, from 0 to 1.
        has_signal: Whether the features predict the targets better than chance.
        predicted: For classes, the one that the features point to.
        blame: For tags, a sparse matrix: the chance that each entry is wrong, if any is.
    """

    score: torch.Tensor
    rival: Any
    sure: torch.Tensor
    agreement: torch.Tensor
    rates: RatePosterior
    has_signal: bool
    predicted: torch.Tensor | None = None
    blame: Any = None
