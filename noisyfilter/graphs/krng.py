"""The k-relative neighbourhood graph."""

from dataclasses import dataclass
from typing import Any

import scipy.sparse
import torch

from noisyfilter.graphs.lunes import measure_lunes
from noisyfilter.runtime.checks import check_count
from noisyfilter.search import Space

MAX_K = 256


@dataclass(frozen=True)
class KRNG:
    """Joins two samples when fewer than ``k`` others are closer to both than they are apart.

    ``k=1`` is the plain relative neighbourhood graph. From Li and Wu (2021), Definition 2.3.

    >>> KRNG(k=1).build([[0.0], [1.0], [3.0]]).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 2.0], [0.0, 2.0, 0.0]]
    """

    k: int = 23

    def __post_init__(self) -> None:
        check_count("k", self.k, high=MAX_K)

    def build(self, features: Any) -> scipy.sparse.csr_array:
        """From (n, d) features to a symmetric (n, n) array of edge lengths."""
        return measure_lunes(Space.of(features), 4 * self.k, _points_inside).graph(self.k - 1)


def _points_inside(squared_length: torch.Tensor, farther: torch.Tensor) -> torch.Tensor:
    return farther.lt_(squared_length).sum(dim=-1)
