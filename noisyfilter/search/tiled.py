"""Exact search in plain torch, on any device."""

from dataclasses import dataclass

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
            nearest = partial.min(1, keepdim=True) if k == 1 else partial.topk(k, largest=False)
            distances[tile] = nearest.values + queries[tile].square().sum(1, keepdim=True)
            ids[tile] = nearest.indices
        return distances, ids
