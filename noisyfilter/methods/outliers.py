"""Samples that lie far from everything."""

import torch

from noisyfilter.search import Space

# The smallest class that is judged still offers this many neighbours of its own.
NEIGHBOURS = 3
# In multiples of the distance within which nine samples in ten find their neighbours.
REMOTE, OUTLYING = 2.0, 5.0


def usual_reach(reach: torch.Tensor) -> float:
    spaced = reach[reach > 0]
    return float(spaced.kthvalue(max(1, int(0.9 * len(spaced)))).values) if len(spaced) else 0.0


def outliers(space: Space, labels: torch.Tensor) -> torch.Tensor:
    """Which samples are unlike any class."""
    reach = space.neighbours(NEIGHBOURS).distances[:, -1]
    # A class may be more spread out than the rest, without its members being outliers.
    by_reach = reach.argsort()
    by_class = by_reach[labels[by_reach].argsort(stable=True)]
    sizes = torch.bincount(labels)
    class_median = reach[by_class[sizes.cumsum(0) - 1 - sizes // 2]]
    return reach > OUTLYING * class_median[labels].clamp(min=usual_reach(reach))
