"""From probabilities to flags."""

import torch

# A missed error costs at most three times what a needless look does.
LEAST_SCORE = 0.25
# A flag takes evidence against the label itself: this many times the odds that all labels share.
LEAST_ODDS_RATIO = 1.5
# Harm to clean data must stay small, so flags reach only this far beyond the likely rate.
REACH, ALLOWANCE = 2.0, 0.04


def flags(score: torch.Tensor, likely_rate: float) -> torch.Tensor:
    """The top scores that give the best expected F1, within the limits above."""
    ordered = score.sort(descending=True).values
    counts = torch.arange(1, len(score) + 1, device=score.device)
    # F1 is largest when every score above half of it is flagged.
    half_f1 = float((ordered.cumsum(dim=0) / (counts + score.sum())).max())
    odds = LEAST_ODDS_RATIO * float(score.mean() / (1 - score.mean()).clamp(min=1e-6))
    most = min(int((REACH * likely_rate + ALLOWANCE) * len(score)), len(score) - 1)
    return score > max(half_f1, LEAST_SCORE, odds / (1 + odds), float(ordered[most]))
