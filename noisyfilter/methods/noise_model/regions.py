"""Finding a source or region whose labels are worse than the rest."""

import torch

from noisyfilter.methods.noise_model.evidence import Evidence, margin

BINS = 10
# Standard errors that a bin's excess must pass. Many bins of many columns are looked at.
SIGNIFICANCE = 3.0


def regional_rates(evidence: Evidence) -> torch.Tensor | None:
    """Each sample's rate of disputed labels, by the one column or direction that best reveals it.

    Disputes that the class or the distance from a boundary explain are overlap, and do not count.
    """
    rows = evidence.sample
    disputed = (evidence.predicted != evidence.labels)[rows].float()
    features = evidence.features[rows] - evidence.features[rows].mean(dim=0)
    # The discriminant's margin, since the other sources take a noisy region for a hard one.
    depth = _bins(margin(evidence.linear[rows].clamp(min=1e-30).log())[:, None])[1][:, 0]
    excess = disputed
    for groups in (evidence.predicted[rows], depth):
        counts = torch.bincount(groups)
        totals = excess.new_zeros(len(counts)).index_add_(0, groups, excess)
        excess = excess - (totals / counts)[groups]

    gram = (features.T @ features).cpu().double()
    gram += torch.eye(len(gram)) * (0.01 * gram.diagonal().mean() + 1e-30)
    solved = features @ gram.inverse().to(features)
    direction, leverage = excess @ solved, (solved * features).sum(dim=1)
    projected = evidence.features @ direction
    projected[rows] -= leverage * excess  # So that a sample's own dispute does not move it.

    edges, bins = _bins(torch.cat([evidence.features[rows], projected[rows, None]], dim=1))
    sums, sizes = excess.new_zeros(2, BINS, bins.shape[1])
    sums.scatter_add_(0, bins, excess[:, None].expand(bins.shape))
    sizes.scatter_add_(0, bins, torch.ones_like(bins, dtype=sizes.dtype)).clamp_(min=1)
    best = int((sums.square() / sizes).sum(dim=0).argmax())
    means, errors = sums[:, best] / sizes[:, best], excess.std() / sizes[:, best].sqrt()
    worse = means > SIGNIFICANCE * errors
    inside = worse[bins[:, best]]
    if inside.all() or not inside.any():
        return None
    clear_outside = ~inside & (evidence.hardness[rows] < evidence.hardness[rows][~inside].median())
    elsewhere = (disputed[clear_outside].sum() + 0.5) / (clear_outside.sum() + 1)
    column = projected if best == features.shape[1] else evidence.features[:, best]
    rates = elsewhere + worse * (means - excess[~inside].mean())
    return rates[torch.bucketize(column.contiguous(), edges[best])].clamp(max=0.9)


def _bins(columns: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The deciles of each column, and the bin of each value."""
    values = columns.T.contiguous()
    ordered = values[:, :1024].sort(dim=1).values
    edges = ordered[:, torch.arange(1, BINS) * ordered.shape[1] // BINS].contiguous()
    return edges, torch.searchsorted(edges, values).T
