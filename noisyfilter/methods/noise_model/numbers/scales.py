"""Scales on which a target's residuals may be even: its own, or one that draws long tails in."""

from typing import NamedTuple

import torch

# The quantiles at which a scale may bend, and how soon it does, in typical deviations. The
# first is so wide that it is straight.
BENDS = ((0.5, 1e3), (0.5, 1.0), (0.005, 0.3), (0.995, 0.3))


class Scales(NamedTuple):
    """``asinh((y - origin) / width)``, standardised. Each has one entry for each column."""

    origin: torch.Tensor
    width: torch.Tensor
    centre: torch.Tensor
    spread: torch.Tensor

    @classmethod
    def candidates(cls, values: torch.Tensor) -> Scales:
        """For (samples, targets) values in float64: (bends, targets) scales."""
        levels, widths = values.new_tensor(BENDS).T
        origin = values.quantile(levels, dim=0)
        width = widths[:, None] * torch.stack([typical((values - each).abs()) for each in origin])
        bent = ((values[:, None] - origin) / width).asinh()
        centre = bent.median(dim=0).values
        return cls(origin, width, centre, typical((bent - centre).abs()))

    def chosen(self, bends: torch.Tensor) -> Scales:
        return Scales(*(part.gather(0, bends[None])[0] for part in self))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return ((((values - self.origin) / self.width).asinh() - self.centre) / self.spread).float()

    def backward(self, scaled: torch.Tensor) -> torch.Tensor:
        return (scaled * self.spread + self.centre).sinh() * self.width + self.origin

    def log_slope(self, values: torch.Tensor) -> torch.Tensor:
        return -(torch.hypot(values - self.origin, self.width) * self.spread).log().float()


def typical(deviations: torch.Tensor) -> torch.Tensor:
    """The median of those that are not zero, since many targets may be the same."""
    return (
        deviations.masked_fill(deviations == 0, torch.nan).nanmedian(dim=0).values.nan_to_num(1.0)
    )
