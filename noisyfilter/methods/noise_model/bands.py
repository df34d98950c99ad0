"""The classes beyond a sample's candidates, in bands of rank.

The features' own mistakes thin out with the rank, and uniform noise does not. With many classes,
that is most of what tells the two apart.
"""

from typing import NamedTuple

import numpy as np
import torch

BANDS = 8


class Bands(NamedTuple):
    """Each has ``sizes`` classes. ``depths`` is the log of their rank over the last candidate's."""

    sizes: torch.Tensor
    depths: torch.Tensor

    @classmethod
    def beyond(cls, candidates: int, classes: int, device: torch.device) -> Bands:
        steps = np.geomspace(candidates, classes, BANDS + 1).round()
        edges = torch.tensor(np.unique(steps), dtype=torch.float32, device=device)
        bounds = ((edges + 0.5) / candidates).log()
        return cls(edges.diff(), (bounds[1:] + bounds[:-1]) / 2)

    def shares(self, places: torch.Tensor) -> torch.Tensor:
        """(bands, samples): how much of each band the class at each sample's place makes up."""
        sizes = self.sizes[:, None]
        ends = sizes.cumsum(dim=0)
        return ((ends - sizes <= places) & (places < ends)) / sizes
