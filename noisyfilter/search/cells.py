"""Approximate search on large data: an inverted file, searched a cell at a time.

All samples of a cell look in the same nearby cells, so the work is dense blocks that any exact
back end does well. How many cells they look in follows from the recall on a sample.

FAISS's own k-means and inverted file are no faster at the same recall (0.8 to 1.2 s against 0.7 s
for 50,000 x 128), and cannot run where FAISS does not: on macOS, or on a GPU with only torch.
"""

from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

import torch

from noisyfilter.runtime.devices import take
from noisyfilter.runtime.isolation import shuffled_rows
from noisyfilter.search.contract import Backend, Neighbours

TARGET_RECALL = 0.9
CELL_ROWS = 128
# Data without structure would need a quadratic search to reach any recall, and gain nothing by it.
MIN_CANDIDATES, STRICT_CANDIDATES, MAX_CANDIDATES = 1024, 4096, 16384
AS_NEAR = 1.02
NEARBY_CELLS, AFFINITY_ROWS_PER_CELL = 8, 64
KMEANS_ROUNDS, KMEANS_ROWS_PER_CELL = 5, 32


class SpotCheck(NamedTuple):
    rows: torch.Tensor
    found: Neighbours


@dataclass(frozen=True)
class Cells:
    """Which rows each cell holds, and the cells to search for them. All on the CPU."""

    k: int
    strict: bool
    rows: torch.Tensor
    cell_of: torch.Tensor
    sizes: list[int]
    probes: list[list[int]]
    recall: float


def plan_cells(
    features: torch.Tensor, k: int, spot: SpotCheck, backend: Backend, seed: int, strict: bool
) -> Cells:
    """Unless ``strict``, any neighbour that is about as near as a true one will do."""
    shuffled = shuffled_rows(len(features), seed, features.device)
    count = max(NEARBY_CELLS, min(len(features) // CELL_ROWS, isqrt(len(features))))
    centres = _kmeans(features[shuffled[: count * KMEANS_ROWS_PER_CELL]], count, backend)
    cluster_of = backend.search(features, centres, 1)[1][:, 0].cpu()
    rows, cell_of, parents = _split_crowded(cluster_of, 4 * len(features) // count)
    sizes = torch.bincount(cell_of)

    some = take(features, shuffled[: count * AFFINITY_ROWS_PER_CELL])
    nearby = backend.search(some, centres, NEARBY_CELLS)[1].cpu()
    affinity = _affinity(nearby, centres.cpu())[parents][:, parents]
    order = affinity.fill_diagonal_(torch.inf).argsort(dim=1, descending=True, stable=True)
    searched_before = sizes[order].cumsum(1) - sizes[order]

    truth, distances = (part.cpu() for part in spot.found)
    query_cells = cell_of[spot.rows.cpu()]
    position = order[query_cells].argsort(dim=1).gather(1, cell_of[truth])
    needed = searched_before[query_cells].gather(1, position).float()
    budget = _budget(needed, distances, k, STRICT_CANDIDATES * strict)
    reached = searched_before <= max(budget, 4 * (k + 1))
    probes = [cells[taken].tolist() for cells, taken in zip(order, reached, strict=True)]
    return Cells(
        k,
        strict,
        rows,
        cell_of,
        sizes.tolist(),
        probes,
        float((needed[:, :k] <= budget).float().mean()),
    )


def _budget(needed: torch.Tensor, distances: torch.Tensor, k: int, most_for_strict: int) -> float:
    """How many rows to search, from how many it takes to reach each of a query's true nearest."""
    strict = float(needed[:, :k].quantile(TARGET_RECALL))
    # In many dimensions the k nearest are hard to single out, but then others are about as near.
    as_near = distances <= distances[:, k - 1, None] * AS_NEAR
    cheapest = needed.masked_fill(~as_near, MAX_CANDIDATES).topk(k, largest=False).values
    lenient = float(cheapest.quantile(TARGET_RECALL))
    return min(max(MIN_CANDIDATES, min(strict, most_for_strict), lenient), MAX_CANDIDATES)


def _kmeans(sample: torch.Tensor, count: int, backend: Backend) -> torch.Tensor:
    centres = sample[:count].clone()
    for _ in range(KMEANS_ROUNDS):
        nearest = backend.search(sample, centres, 1)[1][:, 0]
        sizes = torch.bincount(nearest, minlength=count)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, nearest, sample)
        centres = torch.where(sizes > 0, sums / sizes, centres)
    return centres


def _split_crowded(
    cluster_of: torch.Tensor, max_rows: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Rows by cell, each row's cell, and each cell's cluster. Copies cannot swell one cell."""
    clusters, rows = cluster_of.sort(stable=True)
    place = torch.arange(len(rows)) - torch.searchsorted(clusters, clusters)
    opens_cell = place % max_rows == 0
    cell_of = torch.empty_like(rows)
    cell_of[rows] = opens_cell.cumsum(0) - 1
    return rows, cell_of, clusters[opens_cell]


def _affinity(nearby: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    """How often one cluster's rows lie near another's centre; then how near the centres are."""
    count = len(centres)
    weights = (1 / torch.arange(1, NEARBY_CELLS + 1)).expand(nearby.shape)
    pairs = nearby[:, :1] * count + nearby
    votes = torch.bincount(pairs.flatten(), weights.flatten(), count**2).view(count, count)
    distances = torch.cdist(centres, centres)
    return votes + votes.T - distances / (NEARBY_CELLS * distances.max()).clamp(min=1e-30)
