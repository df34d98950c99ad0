"""What the other samples predict for each sample: its neighbours' votes, and a probe."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from noisyfilter.data.targets.classes import one_hot
from noisyfilter.embed.probe import Probe
from noisyfilter.runtime.devices import tiles
from noisyfilter.search import Space

NEIGHBOURS = 24
# A neighbour's vote falls by a factor of e over this many ranks.
VOTE_WIDTH = 8.0
# Only each sample's likeliest classes are kept, so memory does not follow the number of classes.
CANDIDATES = 10
FEW_CLASSES = 30


def vote_weights(ids: torch.Tensor) -> torch.Tensor:
    return (-torch.arange(ids.shape[1], device=ids.device) / VOTE_WIDTH).softmax(dim=0)


def mean_of_neighbours(ids: torch.Tensor, outputs: Any) -> torch.Tensor:
    """The vote of each row of ``ids`` on a sparse matrix of outputs."""
    weights, starts = vote_weights(ids).repeat(len(ids)), np.arange(len(ids) + 1) * ids.shape[1]
    ballots = weights.cpu().numpy(), ids.flatten().cpu().numpy(), starts
    votes = scipy.sparse.csr_array(ballots, (len(ids), outputs.shape[0])) @ outputs
    return torch.from_numpy(votes.toarray()).to(ids.device)


def votes_and_probe(
    space: Space, labels: torch.Tensor, pred_probs: torch.Tensor | None, landmarks: int
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Each sample's candidate classes, and what these two sources say of them."""
    classes, ids = int(labels.max()) + 1, space.neighbours(NEIGHBOURS).ids
    probe, weights = Probe(space.features, classes, space.seed, landmarks), vote_weights(ids)
    ridge, gain = probe.fit(one_hot(labels.cpu().numpy())), 1.0
    if classes > FEW_CLASSES:
        # Among many classes, least squares ranks well but stays near zero. Scaled so that its
        # best guess claims its true hit rate, it can stand beside the votes.
        checked = probe.fitted[-probe.width :]  # The first ones are the landmarks.
        best = ridge.held_out(checked).max(dim=1)
        hits = (best.indices == labels[checked]).float().mean()
        gain = max(1.0, float(hits / best.values.mean().clamp(min=1e-3)))
    candidates = labels.new_empty(len(labels), min(classes, CANDIDATES))
    votes, probed = weights.new_empty(2, *candidates.shape)
    for rows in tiles(len(labels), 2 * probe.width + 3 * classes, space.device, at_least=256):
        scores, voters = ridge.held_out(rows).mul_(gain).add_(ridge.mean), labels[ids[rows]]
        tally = torch.zeros_like(scores).scatter_add_(1, voters, weights.expand(voters.shape))
        total = scores + tally if pred_probs is None else scores + tally + pred_probs[rows]
        candidates[rows] = total.topk(candidates.shape[1]).indices
        votes[rows], probed[rows] = (part.gather(1, candidates[rows]) for part in (tally, scores))
    return candidates, [votes, probed]
