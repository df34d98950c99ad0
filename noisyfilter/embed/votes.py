"""What a sample's neighbours vote for."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

NEIGHBOURS = 24
# A neighbour's vote falls by a factor of e over this many ranks.
VOTE_WIDTH = 8.0


def vote_weights(ids: torch.Tensor) -> torch.Tensor:
    return (-torch.arange(ids.shape[1], device=ids.device) / VOTE_WIDTH).softmax(dim=0)


def mean_of_neighbours(ids: torch.Tensor, outputs: Any) -> torch.Tensor:
    """The vote of each row of ``ids`` on a sparse matrix of outputs."""
    weights, starts = vote_weights(ids).repeat(len(ids)), np.arange(len(ids) + 1) * ids.shape[1]
    ballots = weights.cpu().numpy(), ids.flatten().cpu().numpy(), starts
    votes = scipy.sparse.csr_array(ballots, (len(ids), outputs.shape[0])) @ outputs
    return torch.from_numpy(votes.toarray()).to(ids.device)
