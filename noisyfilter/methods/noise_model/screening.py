"""On large data, settling the plainly right labels by the discriminant alone.

All sources judge a random sample. That shows how far the discriminant must favour a label before
they hardly ever dispute it, and what they then say. The other rows get their full attention.
"""

import torch

# Up to this many rows, all sources judge every one.
SCREEN_ABOVE = 10_000
# Settling labels may hide this share of those that the sources dispute.
MISSED_SHARE = 0.005
LEAST_DONORS = 20


def least_lead(lead: torch.Tensor, disputed: torch.Tensor) -> float:
    """From a sample: the discriminant's lead above which a label is settled."""
    leads = lead[disputed].sort(descending=True).values
    allowed = int(MISSED_SHARE * len(leads))
    return max(float(leads[allowed]) if len(leads) else 0.0, 0.0)


def stand_ins(lead: torch.Tensor, labels: torch.Tensor, donors: torch.Tensor) -> torch.Tensor:
    """For each row, the place among ``donors`` of one with about the same lead.

    It is of the same class where that has enough of them, since some classes are clearer.
    """
    sizes = torch.bincount(labels[donors], minlength=int(labels.max()) + 1)
    nearest = []
    for key in (lead, labels + lead.clamp(min=0).atan() / 2):
        known, order = key[donors].sort()
        above = torch.searchsorted(known, key).clamp_(max=len(donors) - 1)
        below = (above - 1).clamp_(min=0)
        nearest.append(order[torch.where(key - known[below] < known[above] - key, below, above)])
    return torch.where(sizes[labels] >= LEAST_DONORS, nearest[1], nearest[0])


def agreement_beyond_chance(first: torch.Tensor, second: torch.Tensor) -> float:
    """Cohen's kappa of two predictions."""
    classes = int(max(first.max(), second.max())) + 1
    shares = [torch.bincount(each, minlength=classes) / len(each) for each in (first, second)]
    luck = float(shares[0] @ shares[1])
    return (float((first == second).float().mean()) - luck) / max(1 - luck, 1e-6)
