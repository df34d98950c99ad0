"""Exact search in plain torch, on any device."""

from dataclasses import dataclass
from math import isqrt

import torch

from noisyfilter.runtime.devices import dots, tiles
from noisyfilter.search.contract import Backend

# Farther than any row, since features are scaled to stay well inside float32's range.
PADDING_NORM = 1e38


@dataclass(frozen=True)
class TiledTorch(Backend):
    name: str = "torch"

    def search(
        self, queries: torch.Tensor, base: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        distances = queries.new_empty(len(queries), k)
        ids = queries.new_empty(len(queries), k, dtype=torch.int64)
        groups = 32 * (1 + isqrt(len(base) * k) // 64)  # Whole vector registers.
        # With its norm as one more column, a row's product with (-2 query, 1) ranks it. The
        # query's own norm does not change the order, so it is added to the winners only.
        rows = base.new_zeros(len(base) + -len(base) % groups, base.shape[1] + 1)
        rows[: len(base), :-1], rows[len(base) :, -1] = base, PADDING_NORM
        rows[: len(base), -1] = torch.linalg.vector_norm(base, dim=1).square()
        parts = tiles(len(queries), len(rows), queries.device, at_least=16)
        for tile in parts:
            points = torch.nn.functional.pad(-2 * queries[tile], (0, 1), value=1.0)
            partial = dots(points, rows) if len(parts) > 2 else points @ rows.T
            values, ids[tile] = _smallest(partial, k, groups)
            distances[tile] = values + queries[tile].square().sum(1, keepdim=True)
        return distances, ids


def _smallest(values: torch.Tensor, k: int, groups: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's k smallest values, in order, and their columns.

    They lie in the k groups of columns with the smallest minima, and a minimum costs far less
    than a selection.
    """
    if groups < k or values.shape[1] < 4 * groups:
        return values.topk(k, largest=False)
    grouped = values.unflatten(1, (-1, groups))
    chosen = grouped.amin(dim=1).topk(k, largest=False, sorted=False).indices
    members = grouped.gather(2, chosen[:, None].expand(-1, grouped.shape[1], -1))
    nearest, places = members.flatten(1).topk(k, largest=False)
    return nearest, chosen.gather(1, places % k) + places // k * groups
