"""What the other samples say about each sample's class."""

from typing import NamedTuple

import torch

from noisyfilter.methods.noise_model.probe import MAX_LANDMARKS, Probe
from noisyfilter.search import Space

NEIGHBOURS = 32
# A neighbour's vote falls by a factor of e over this many ranks.
VOTE_WIDTHS = (2.0, 8.0, 32.0)
# Only each sample's likeliest classes are kept, so memory does not follow the number of classes.
CANDIDATES = 10


class Evidence(NamedTuple):
    """``values`` (n, candidates, sources) estimate how often each class is the given label.

    Neither they nor ``candidates`` (n, candidates) depend on the sample's own label.
    """

    candidates: torch.Tensor
    values: torch.Tensor


class Witnesses:
    """The neighbours and the probe of one space, ready to be asked about any labels."""

    def __init__(self, space: Space, classes: int, landmarks: int = MAX_LANDMARKS) -> None:
        self.classes = classes
        self._ids = space.neighbours(NEIGHBOURS).ids
        ranks = torch.arange(self._ids.shape[1], device=space.device, dtype=torch.float32)
        self._weights = torch.stack([(-ranks / width).softmax(0) for width in VOTE_WIDTHS], dim=1)
        self._probe = Probe(space.features, classes, space.seed, landmarks)

    def evidence(self, labels: torch.Tensor, candidates: torch.Tensor | None = None) -> Evidence:
        kept = min(self.classes, CANDIDATES)
        chosen = labels.new_empty(len(labels), kept) if candidates is None else candidates
        values = self._weights.new_empty(len(labels), kept, len(VOTE_WIDTHS) + 1)
        for rows, scores in self._probe.held_out(labels):
            voters, weights = labels[self._ids[rows]], self._weights
            if candidates is None:
                votes = weights.mean(dim=1).expand(voters.shape)
                chosen[rows] = scores.scatter_add(1, voters, votes).topk(kept).indices
            values[rows, :, :-1] = (chosen[rows, :, None] == voters[:, None]).float() @ weights
            values[rows, :, -1] = scores.gather(1, chosen[rows])
        return Evidence(chosen, values)
