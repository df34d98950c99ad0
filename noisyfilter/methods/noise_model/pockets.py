"""Small, tight groups inside another class, which the pooled evidence smooths away."""

import torch

# The prior odds that a sample lies in such a group. Independent errors pass for one that seldom.
POCKET_ODDS = 1e-4
# Neighbours near a boundary share a wrong label at least this often, even where noise is rare.
LEAST_RATE = 0.1


def agreeing_lead(labels: torch.Tensor, voters: torch.Tensor) -> torch.Tensor:
    """The most by which, going outward, neighbours with a sample's label outnumber the others."""
    return torch.where(voters == labels[:, None], 1.0, -1.0).cumsum(dim=1).amax(dim=1)


def with_pockets(score: torch.Tensor, lead: torch.Tensor, rates: torch.Tensor) -> torch.Tensor:
    """``score`` (rates, samples), lowered where the lead is more than errors would give."""
    rates = rates[:, None].clamp(LEAST_RATE, 0.5)
    bayes_factor = ((1 - rates) / rates) ** lead
    return score / (1 + POCKET_ODDS * bayes_factor * (1 - score).clamp(min=1e-3))
