"""What the other samples predict for each sample: its neighbours' votes, and a probe."""

import torch

from noisyfilter.embed.probe import probe_scores
from noisyfilter.search import Space

NEIGHBOURS = 24
# A neighbour's vote falls by a factor of e over this many ranks.
VOTE_WIDTH = 8.0
# Only each sample's likeliest classes are kept, so memory does not follow the number of classes.
CANDIDATES = 10


def votes_and_probe(
    space: Space, labels: torch.Tensor, pred_probs: torch.Tensor | None, landmarks: int
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Each sample's candidate classes, and what these two sources say of them."""
    classes, ids = int(labels.max()) + 1, space.neighbours(NEIGHBOURS).ids
    weights = (-torch.arange(ids.shape[1], device=space.device) / VOTE_WIDTH).softmax(dim=0)
    candidates = labels.new_empty(len(labels), min(classes, CANDIDATES))
    votes, probed = weights.new_empty(2, *candidates.shape)
    for rows, scores in probe_scores(space.features, labels, space.seed, landmarks):
        voters = labels[ids[rows]]
        tally = torch.zeros_like(scores).scatter_add_(1, voters, weights.expand(voters.shape))
        total = scores + tally if pred_probs is None else scores + tally + pred_probs[rows]
        candidates[rows] = total.topk(candidates.shape[1]).indices
        votes[rows], probed[rows] = (part.gather(1, candidates[rows]) for part in (tally, scores))
    return candidates, [votes, probed]
