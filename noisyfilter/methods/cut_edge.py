"""Li and Wu's cut-edge test."""

from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
import scipy.sparse
import torch

from noisyfilter.graphs import KRNG, Graph
from noisyfilter.methods.contract import Verdict
from noisyfilter.methods.fat_location import FatLocation
from noisyfilter.methods.signal import NO_SIGNAL, beats_chance
from noisyfilter.runtime.checks import check_number
from noisyfilter.runtime.devices import tiles
from noisyfilter.search import Space

# Edges count as at least this share of their sample's mean edge, so that copies weigh finitely.
MIN_RELATIVE_LENGTH = 0.1
# A class is rare below this share of the largest.
RARE = 0.1


@dataclass(frozen=True)
class CutEdge:
    """Flags a sample whose edges to other labels weigh more than chance would give them.

    Edges weigh 1 / length, and ``score`` is the test's z. From Li and Wu (2021), Algorithm 1,
    right tail only. It finds uniform noise, and misses noise between neighbouring classes.

    Args:
        graph: Builds the neighbourhood graph.
        alpha: The significance level. A sample is flagged above z(1 - alpha / 2).
        correct: Chooses new labels. With None, flagged samples are only masked.
    """

    graph: Graph = field(default_factory=KRNG)
    alpha: float = 0.05
    correct: FatLocation | None = field(default_factory=FatLocation)

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 1)

    def judge(self, space: Space, labels: torch.Tensor) -> Verdict:
        graph = scipy.sparse.csr_array(self.graph.build(space))
        codes = labels.cpu().numpy()
        degree, share = np.diff(graph.indptr), (np.bincount(codes) / len(codes))[codes]
        z, predicted = _test(graph, codes)
        if not beats_chance(torch.from_numpy(predicted), labels.cpu()):
            return Verdict(np.zeros(len(codes), bool), z, note=NO_SIGNAL)
        flagged = z > NormalDist().inv_cdf(1 - self.alpha / 2)
        # A sample of a rare class often has no neighbour of its own by pure chance.
        flagged &= (share > RARE * share.max()) | ((1 - share) ** degree < self.alpha)
        if self.correct is None:
            return Verdict(flagged, z, predicted)
        suggested, sure = predicted.copy(), np.zeros_like(flagged)
        rows = np.flatnonzero(flagged)
        corrections = self.correct.relabel(space, graph, labels, rows)
        sure[rows] = corrections >= 0
        suggested[sure] = corrections[corrections >= 0]
        return Verdict(flagged, z, suggested, sure)


def _test(graph: scipy.sparse.csr_array, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's z, and the class that its edges point to."""
    sizes = np.bincount(codes)
    one_hot = scipy.sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
    z, predicted = np.zeros(len(codes)), np.empty(len(codes), np.int64)
    for rows in tiles(len(codes), 8 * graph.nnz // len(codes), torch.device("cpu")):
        weights = graph[rows].astype(float)
        degree = np.diff(weights.indptr)
        shortest = MIN_RELATIVE_LENGTH * weights.sum(axis=1) / np.maximum(degree, 1)
        weights.data = 1 / np.maximum(weights.data, np.repeat(shortest, degree))
        votes, total = weights @ one_hot, weights.sum(axis=1)

        share = sizes[codes[rows]] / len(codes)
        cut = total - votes.multiply(one_hot[rows]).sum(axis=1)
        variance = weights.power(2).sum(axis=1) * share * (1 - share)
        error = np.sqrt(variance / np.maximum(degree, 1))
        np.divide(cut - total * (1 - share), error, out=z[rows], where=error > 0)
        # Votes count against class size, as they do in the test.
        votes.data /= sizes[votes.indices]
        predicted[rows] = votes.toarray().argmax(1) if len(sizes) < 256 else votes.argmax(axis=1)
    return z, predicted
