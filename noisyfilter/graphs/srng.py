"""The epsilon-scalar relative neighbourhood graph."""

from dataclasses import dataclass
from typing import Any

import scipy.sparse
import torch

from noisyfilter.graphs.lunes import Candidates, measure_lunes
from noisyfilter.runtime.checks import check_number
from noisyfilter.search import Space

MAX_DEGREE = 512
DEGREE_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class SRNG:
    """Joins two samples unless another is closer to both by more than ``eps``.

    ``eps`` is in the units of the features, and 0 gives the plain relative neighbourhood graph.
    Left out, it is the value that gives a mean of ``degree`` edges a sample. From Li and Wu
    (2021), Definition 4.1.

    >>> SRNG(eps=1.0).build([[0.0], [1.0], [3.0]]).nnz
    6
    """

    eps: float | None = None
    degree: float = 58

    def __post_init__(self) -> None:
        check_number("degree", self.degree, MAX_DEGREE)
        if self.eps is not None:
            check_number("eps", self.eps, zero=True)

    def build(self, features: Any) -> scipy.sparse.csr_array:
        """From (n, d) features to a symmetric (n, n) array of edge lengths."""
        space = Space.of(features)
        candidates = measure_lunes(space, int(1.5 * self.degree), _deepest_intrusion)
        eps = _eps_for(candidates, self.degree) if self.eps is None else self.eps / space.unit
        return candidates.graph(min(eps, torch.finfo(torch.float32).max))


def _deepest_intrusion(squared_length: torch.Tensor, farther: torch.Tensor) -> torch.Tensor:
    return squared_length[..., 0].sqrt() - farther.amin(dim=-1).clamp(min=0).sqrt()


def _eps_for(candidates: Candidates, degree: float) -> float:
    """The eps at which the mean degree reaches ``degree``, from a sample of the rows."""
    ids, _, depths = candidates
    if len(ids) < 2:
        return 0.0
    rows = torch.arange(0, len(ids), max(1, len(ids) // DEGREE_SAMPLE_ROWS), device=ids.device)
    # A pair adds to two degrees. Listed from both ends, each listing counts for one of them.
    ends = torch.full(depths[rows].shape, 2, device=ids.device)
    if ids.shape[1] < len(ids):
        for column, others in enumerate(ids[rows].T):
            ends[:, column] -= (ids[others] == rows[:, None]).any(dim=1).long()
    depths, order = depths[rows].flatten().sort()
    enough = int((ends.flatten()[order].cumsum(0) < degree * len(rows)).sum())
    return max(float(depths[min(enough, len(depths) - 1)]), 0.0)
