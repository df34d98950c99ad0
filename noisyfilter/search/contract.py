"""What a search back end does, and what a search returns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch

from noisyfilter.runtime.console import progress
from noisyfilter.runtime.devices import lookup, tiles


class Neighbours(NamedTuple):
    """For each sample its nearest other samples, nearest first. Both have shape (n, k)."""

    ids: torch.Tensor
    distances: torch.Tensor


def offsets_to(queries: torch.Tensor, base: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """The vectors from each query to its ``ids`` in ``base``: (queries, k, d)."""
    return lookup(base, ids, dim=0).sub_(queries[:, None])


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def search(
        self, queries: torch.Tensor, base: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Squared distances and ids of each query's ``k`` nearest rows of ``base``, exactly.

        The inputs are contiguous float32 on one device, and ``k <= len(base)``.
        """

    def search_among(self, points: torch.Tensor, k: int) -> torch.Tensor:
        """The ids of each point's ``k`` nearest points, of which it is one itself."""
        return self.search(points, points, k)[1]

    def distances(
        self, queries: torch.Tensor, base: torch.Tensor, ids: torch.Tensor
    ) -> torch.Tensor:
        """From each query to its ``ids`` in ``base``.

        A search subtracts large squares, which leaves nothing of a short distance.
        """
        distances = queries.new_empty(ids.shape)
        for tile in tiles(len(ids), 4 * ids.shape[1] * base.shape[1], base.device):
            offsets = offsets_to(queries[tile], base, ids[tile])
            distances[tile] = torch.linalg.vector_norm(offsets, dim=2)
        return distances

    def run_all(self, work: Callable[[int], None], costs: Sequence[float]) -> None:
        """``work`` on each part, in any order. Each is a search of its own, of such a cost."""
        for part in progress(range(len(costs)), "Searching"):
            work(part)
