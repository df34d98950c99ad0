"""Li and Wu's fat-location rules: relabel a flagged sample, or drop it."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
import torch

from noisyfilter.graphs.lunes import list_length
from noisyfilter.runtime.checks import check_number
from noisyfilter.runtime.devices import take, tiles
from noisyfilter.search import Space

DROP = -1


@dataclass(frozen=True)
class FatLocation:
    """Lets the region around each neighbour of a flagged sample vote on its label.

    The fat location of neighbour j holds the points no farther from j than the sample is. It
    votes for its commonest label if that leads the next by ``margin``, a share of its points.
    From Li and Wu (2021), Algorithm 2.
    """

    margin: float = 0.2

    def __post_init__(self) -> None:
        check_number("margin", self.margin, 1, zero=True)

    def relabel(
        self, space: Space, graph: scipy.sparse.csr_array, labels: torch.Tensor, rows: np.ndarray
    ) -> np.ndarray:
        """The new class of each of ``rows``, or -1 to drop it."""
        classes = int(labels.max()) + 1
        width = list_length(space)
        edges = graph[rows]
        degree = -(-edges.nnz // max(len(rows), 1))
        answers = np.empty(len(rows), np.int64)
        for tile in tiles(len(rows), degree * (4 * width + classes), space.device):
            part = edges[tile].tocoo()
            slot, neighbour, length, samples = (
                torch.as_tensor(array, device=space.device)
                for array in (part.row.astype(int), part.col.astype(int), part.data, rows[tile])
            )
            counts, votes = space.features.new_zeros(2, len(samples), classes)
            counts.index_put_((slot, labels[neighbour]), counts.new_ones(()), accumulate=True)
            top, leads = self._vote(space, labels, classes, samples[slot], neighbour, length)
            votes.index_put_((slot, top), leads.float(), accumulate=True)

            own, most = counts.gather(1, labels[samples, None])[:, 0], counts.topk(2)
            # Types III and IV: the fat locations decide, if any of them votes.
            answer = torch.where(votes.any(dim=1), votes.argmax(dim=1), DROP)
            # Type II: all neighbours share another label.
            answer = torch.where(most.values[:, 1] == 0, most.indices[:, 0], answer)
            # Type I, and type IV where the sample's own label is the commonest around it.
            answer[(own > most.values[:, 1]) | (most.values[:, 0] == 0)] = DROP
            answers[tile] = answer.cpu().numpy()
        return answers

    def _vote(
        self,
        space: Space,
        labels: torch.Tensor,
        classes: int,
        sample: torch.Tensor,
        neighbour: torch.Tensor,
        length: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """For each edge: its fat location's commonest label, and whether it leads by enough."""
        ids, distances = (take(c, neighbour) for c in space.neighbours(list_length(space)))
        inside = (distances <= length[:, None] * (1 + 1e-6)) & (ids != sample[:, None])
        counts = distances.new_zeros(len(ids), classes).scatter_(1, labels[neighbour, None], 1.0)
        best = counts.scatter_add_(1, labels[ids], inside.float()).topk(2)
        lead = best.values[:, 0] - best.values[:, 1]
        return best.indices[:, 0], lead >= self.margin * counts.sum(dim=1) - 1e-4
