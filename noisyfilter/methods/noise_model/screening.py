"""On large data, settling the plainly right labels by the discriminant alone.

All sources judge a random sample. That shows how far the discriminant must favour a label before
they hardly ever dispute it, and what they then say. The other rows get their full attention.
"""

from collections.abc import Callable

import torch

from noisyfilter.methods.noise_model.sources import (
    DISCRIMINANT,
    PROBE,
    Mixed,
    Opinions,
    Sources,
)
from noisyfilter.runtime.devices import tiles
from noisyfilter.search.space import without_own

# Up to this many rows, all sources judge every one.
SCREEN_ABOVE = 10_000
# Beyond it, more landmarks find next to nothing more, and 512 cost about 0.002 of F1.
LANDMARKS = 768
# Settling labels may hide this share of those that the sources dispute.
MISSED_SHARE = 0.005
LEAST_DONORS = 20
# No forest is grown where the other sources leave so little doubt.
DECIDED = 0.95


def screened(
    sources: Sources, order: torch.Tensor, size: int, weigh: Callable[[Opinions], torch.Tensor]
) -> Mixed:
    """The first ``size`` of ``order`` are the sample, on which ``weigh`` mixes the sources."""
    labels, team, (sample, others) = sources.labels, sources.space.team, order.tensor_split([size])
    candidates = sources.alike[labels]
    # All ranks must search for the same rows.
    odds = team.lead(lambda: sources.discriminant.lead().cpu()).to(labels.device)
    asked = torch.cat([sample, others[odds[others] <= 0]])
    opinions = sources.on(asked)
    if not _is_decided(opinions.take(slice(size))):
        sources.grow_forest(order)
        opinions = sources.with_forest(opinions, asked)
    weights = weigh(opinions.take(slice(size)))
    known = opinions.take(slice(size)).mixed(weights)
    favoured = known.candidates.gather(1, known.support.argmax(dim=1, keepdim=True))[:, 0]
    least = team.lead(lambda: _least_odds(odds[sample], favoured != labels[sample]))

    (support, linear), place = odds.new_zeros(2, *candidates.shape), torch.zeros_like(labels)
    whole = Mixed(candidates, support, linear, place, *odds.new_zeros(2, len(odds)))
    if (is_plain := odds[sample] > least).any():
        plain = Mixed(*(part[is_plain] for part in known))
        _lend(whole, labels, plain, sample[is_plain], _stand_ins(odds, labels, sample[is_plain]))
    judged = [(asked, opinions)]
    unsettled = (odds > 0) & ((odds <= least) | ~is_plain.any())
    if len(doubtful := others[unsettled[others]]):
        judged.append((doubtful, sources.on(doubtful)))
    for rows, opinions in judged:
        for table, values in zip(whole, opinions.mixed(weights), strict=True):
            table[rows] = values
    return whole


def _lend(
    whole: Mixed, labels: torch.Tensor, plain: Mixed, rows: torch.Tensor, donors: torch.Tensor
) -> None:
    """Give every row the evidence of its donor among ``rows``, with its own class in the lead."""
    support, order = plain.support.sort(descending=True)
    linear, classes = plain.linear.sort(descending=True).values, labels[rows]
    rivals = without_own(plain.candidates.gather(1, order), classes)
    for tile in tiles(len(labels), 16 * support.shape[1], labels.device):
        lent, others = donors[tile], whole.candidates[tile, 1:]
        whole.support[tile], whole.linear[tile] = support[lent], linear[lent]
        # A donor of the same class also knows which other labels its samples get.
        others[:] = rivals[lent].where((classes[lent] == labels[tile])[:, None], others)


def _least_odds(odds: torch.Tensor, disputed: torch.Tensor) -> float:
    """From a sample: the discriminant's log odds above which a label is settled."""
    ordered = odds[disputed].sort(descending=True).values
    allowed = int(MISSED_SHARE * len(ordered))
    return max(float(ordered[allowed]) if len(ordered) else 0.0, 0.0)


def _stand_ins(odds: torch.Tensor, labels: torch.Tensor, donors: torch.Tensor) -> torch.Tensor:
    """For each row, the place among ``donors`` of one with about the same odds.

    It is of the same class where that has enough of them, since some classes are clearer.
    """
    sizes = torch.bincount(labels[donors], minlength=int(labels.max()) + 1)
    nearest = []
    for key in (odds, labels + odds.clamp(min=0).atan() / 2):
        known, order = key[donors].sort()
        above = torch.searchsorted(known, key).clamp_(max=len(donors) - 1)
        below = (above - 1).clamp_(min=0)
        nearest.append(order[torch.where(key - known[below] < known[above] - key, below, above)])
    return torch.where(sizes[labels] >= LEAST_DONORS, nearest[1], nearest[0])


def _is_decided(opinions: Opinions) -> bool:
    """Whether the discriminant is sure, and by Cohen's kappa the probe agrees with it."""
    best = opinions.sources[:, [PROBE, DISCRIMINANT]].max(dim=2)
    first, second = opinions.candidates.gather(1, best.indices).T
    classes = int(opinions.candidates.max()) + 1
    shares = [torch.bincount(each, minlength=classes) / len(each) for each in (first, second)]
    luck = float(shares[0] @ shares[1])
    kappa = (float((first == second).float().mean()) - luck) / max(1 - luck, 1e-6)
    return min(kappa, float(best.values[:, 1].mean())) > DECIDED
