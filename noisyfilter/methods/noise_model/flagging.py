"""From probabilities to flags."""

import torch

# A missed error costs at most three times what a needless look does.
LEAST_SCORE = 0.25
# A flag takes evidence against the label itself: this many times the odds that all labels share.
LEAST_ODDS_RATIO = 1.5
# Harm to clean data must stay small, so flags reach this many times the likely rate. Beyond it,
# only labels that are more likely wrong than right are flagged, up to this share of all.
REACH, ALLOWANCE = 2.0, 0.03


def flags(score: torch.Tensor, likely_rate: float) -> torch.Tensor:
    """The top scores that give the best expected F1, within the limits above."""
    ordered = score.sort(descending=True).values
    counts = torch.arange(1, len(score) + 1, device=score.device)
    # F1 is largest when every score above half of it is flagged.
    half_f1 = float((ordered.cumsum(dim=0) / (counts + score.sum())).max())
    odds = LEAST_ODDS_RATIO * float(score.mean() / (1 - score.mean()).clamp(min=1e-6))
    at_reach, at_allowance = (
        float(ordered[min(int((REACH * likely_rate + extra) * len(score)), len(score) - 1)])
        for extra in (0, ALLOWANCE)
    )
    return score > max(half_f1, LEAST_SCORE, odds / (1 + odds), min(at_reach, 0.5), at_allowance)
