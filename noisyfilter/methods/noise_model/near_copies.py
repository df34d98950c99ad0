"""Samples that differ only by jitter, as video frames do. They must not vouch for each other."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components

from noisyfilter.runtime.devices import lookup
from noisyfilter.search import Neighbours

# A larger group of close samples is a cluster, whose members are evidence for each other.
MAX_COPIES = 12
# A near-copy lies within this share of the distance to the first neighbour beyond those, and
# nearer than all but this share of unrelated neighbours would by chance.
NEARNESS, CHANCE = 0.25, 3e-4
# Searched beyond the voters, to take the places of near-copies.
SPARE_NEIGHBOURS = 8


def near_copies(
    neighbours: Neighbours, labels: torch.Tensor, classes: torch.Tensor
) -> torch.Tensor:
    """The row that stands for each row, on the CPU. The rule is that of exact copies."""
    ids, distances, codes, kinds = (part.cpu().numpy() for part in (*neighbours, labels, classes))
    count, (rows, places) = len(ids), np.nonzero(_are_near(distances))
    ends = rows, ids[rows, places]
    group = connected_components(scipy.sparse.coo_array((places + 1, ends), (count, count)))[1]
    _, first, sizes = np.unique(group, return_index=True, return_counts=True)
    unanimous = np.bincount(group, codes != codes[first][group]) == 0
    merges = unanimous & (2 * sizes <= np.bincount(kinds)[kinds[first]]) & (sizes <= MAX_COPIES)
    return torch.from_numpy(np.where(merges[group], first[group], np.arange(count)))


def share_with_copies(distances: torch.Tensor) -> float:
    return float(_are_near(distances.cpu().numpy()).any(axis=1).mean())


def without_copies(
    neighbours: Neighbours, labels: torch.Tensor, rows: torch.Tensor, k: int
) -> Neighbours:
    """The ``k`` nearest of some rows' neighbours, with its unanimous near-copies last."""
    near = torch.from_numpy(_are_near(neighbours.distances.cpu().numpy())).to(rows.device)
    dissents = near & (lookup(labels, neighbours.ids) != labels[rows, None])
    near &= ~dissents.any(dim=1, keepdim=True)
    order = near.byte().argsort(dim=1, stable=True)[:, :k]
    return Neighbours(*(part.gather(1, order) for part in neighbours))


def _are_near(distances: np.ndarray) -> np.ndarray:
    width = distances.shape[1]
    radius, half = distances[:, -1], distances[:, (width - 1) // 2]
    # Twice the neighbours lie within a radius that is larger by 2 ** (1 / dimension).
    growth = np.median(np.divide(radius, half, out=np.ones_like(half), where=half > 0))
    limit = min(NEARNESS, CHANCE ** np.log2(growth)) * distances[:, min(MAX_COPIES, width) - 1]
    return distances < limit[:, None]
