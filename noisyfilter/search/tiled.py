"""Exact search in plain torch, on any device."""

from dataclasses import dataclass
from math import isqrt

import torch

from noisyfilter.devices import tiles


@dataclass(frozen=True)
class TiledTorch:
    name: str = "torch"

    def search(
        self, queries: torch.Tensor, base: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        distances = queries.new_empty(len(queries), k)
        ids = queries.new_empty(len(queries), k, dtype=torch.int64)
        norms = torch.linalg.vector_norm(base, dim=1).square()
        for tile in tiles(len(queries), len(base), queries.device, at_least=16):
            # A query's own norm does not change its order, so it is added to the winners only.
            partial = torch.addmm(norms, queries[tile], base.T, alpha=-2)
            values, ids[tile] = _smallest(partial, k)
            distances[tile] = values + queries[tile].square().sum(1, keepdim=True)
        return distances, ids


def _smallest(values: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's k smallest values, in order, and their columns.

    They lie in the k groups of columns with the smallest minima, and a minimum costs far less
    than a selection.
    """
    size = isqrt(values.shape[1] // k)
    if size < 4:
        return values.topk(k, largest=False)
    count = values.shape[1] // size
    minima = values[:, : size * count].unflatten(1, (size, count)).amin(dim=1)
    groups = minima.topk(k, largest=False, sorted=False).indices
    every = torch.arange(values.shape[1], device=values.device)
    members = (groups[:, None] + every[: size * count : count, None]).flatten(1)
    columns = torch.cat([members, every[size * count :].expand(len(values), -1)], dim=1)
    best = values.gather(1, columns).topk(k, largest=False)
    return best.values, columns.gather(1, best.indices)
