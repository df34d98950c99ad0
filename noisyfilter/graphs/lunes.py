"""The lune test that both graphs rest on.

The lune of a pair (i, j) holds the points closer to both than they are to each other. All of them
precede j in i's neighbour list, so that list decides the test for every pair in it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch

from noisyfilter.runtime.console import progress
from noisyfilter.runtime.devices import take, tiles
from noisyfilter.search import Space
from noisyfilter.search.contract import offsets_to

# Up to this many samples every pair is tested. Beyond it, the pairs in the neighbour lists are.
EXACT_ROWS = 2000
MIN_CANDIDATES = 96

# From a pair's squared length (..., 1) and each point's squared distance to the pair's farther
# end (..., points) to one number a pair. It may overwrite the second.
type Measure = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
# Some samples i and some of their candidates j, then the squared distances from i to j, from i to
# the points that may lie in their lunes, and from j to those points.
type _Block = tuple[slice, slice, torch.Tensor, torch.Tensor, torch.Tensor]


class Candidates(NamedTuple):
    """For each sample: possible neighbours, their distances, and the measure of each lune."""

    ids: torch.Tensor
    lengths: torch.Tensor
    measures: torch.Tensor

    def graph(self, limit: float) -> scipy.sparse.csr_array:
        """Join the pairs whose measure is at most ``limit``."""
        joined = self.measures <= limit
        ids, lengths = self.ids[joined].int().cpu().numpy(), self.lengths[joined].cpu().numpy()
        starts = np.concatenate([[0], joined.sum(dim=1).cumsum(0).cpu().numpy()])
        starts = starts.astype(np.int32 if len(ids) < 2**30 else np.int64)
        # Sparse arrays drop zeros, and with them the edges between copies.
        lengths = np.maximum(lengths, np.finfo(np.float32).tiny)
        directed = scipy.sparse.csr_array((lengths, ids, starts), shape=(len(joined),) * 2)
        graph = directed.maximum(directed.T)
        graph.sort_indices()
        return graph


def list_length(space: Space, wanted: int = 0) -> int:
    """How many neighbours a sample has to look at."""
    return len(space) - 1 if len(space) <= EXACT_ROWS else max(MIN_CANDIDATES, wanted)


def measure_lunes(space: Space, wanted: int, measure: Measure) -> Candidates:
    if len(space) <= EXACT_ROWS:
        points = space.features.cpu().double()
        exact = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
        lengths = exact.float().to(space.device)
        ids = torch.arange(len(space), device=space.device).expand(len(space), -1)
        blocks = _all_pairs(lengths.square())
    else:
        ids, lengths = space.neighbours(list_length(space, wanted))
        blocks = _listed_pairs(space, ids)
    measures = torch.full_like(lengths, torch.inf)
    for rows, columns, squared, from_first, from_second in blocks:
        farther = torch.maximum(from_first[:, None], from_second)
        measures[rows, columns] = measure(squared[..., None], farther)
    return Candidates(ids, lengths if space.unit == 1 else lengths * space.unit, measures)


def _all_pairs(squared: torch.Tensor) -> Iterator[_Block]:
    for row in range(1, len(squared)):
        first = slice(row, row + 1)
        for columns in tiles(row, 8 * len(squared), squared.device):
            yield first, columns, squared[first, columns], squared[first], squared[None, columns]


def _listed_pairs(space: Space, ids: torch.Tensor) -> Iterator[_Block]:
    width = ids.shape[1]
    scratch = width * (3 * width + space.features.shape[1])
    for rows in progress(tiles(len(space), scratch, space.device), "Building the graph"):
        offsets = offsets_to(take(space.features, rows), space.features, ids[rows])
        squared = torch.linalg.vecdot(offsets, offsets)
        between = squared[:, :, None] + squared[:, None]
        between.baddbmm_(offsets, offsets.mT, alpha=-2)
        yield rows, slice(None), squared, squared, between
