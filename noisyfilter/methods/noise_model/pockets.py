"""Small, tight groups inside another class, which the pooled evidence smooths away."""

import torch

# The prior odds that a sample lies in such a group. Independent errors pass for one that seldom.
POCKET_ODDS = 1e-4
# Neighbours near a boundary share a wrong label at least this often, even where noise is rare.
LEAST_RATE = 0.1


def with_pockets(score: torch.Tensor, labels: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """``score``, lowered where more of the nearest ``ids`` share the label than errors would."""
    rate = score.mean().clamp(LEAST_RATE, 0.5)
    lead = torch.where(labels[ids] == labels[:, None], 1.0, -1.0).cumsum(dim=1).amax(dim=1)
    bayes_factor = ((1 - rate) / rate) ** lead
    return score / (1 + POCKET_ODDS * bayes_factor * (1 - score).clamp(min=1e-3))
