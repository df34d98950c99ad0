"""The shape of the noise: which classes' labels go wrong, and which labels they get."""

from dataclasses import dataclass
from functools import cached_property

import torch

from noisyfilter.methods.noise_model.evidence import Evidence
from noisyfilter.runtime.devices import lookup

MAX_DENSE_CLASSES = 2048
# Shapes are measured on the clearer half of each class, where the prediction is nearest the truth.
CLEAR = 0.5
_STRENGTHS = torch.logspace(-0.5, 4, 19, dtype=torch.float64, device="cpu")


@dataclass(frozen=True)
class Transitions:
    """The off-diagonal of a transition matrix, up to its overall rate.

    Attributes:
        proneness: Each true class's rate of wrong labels over the overall rate.
        level: The share of its errors that goes to every other class alike.
        pairs, extra: Sorted keys ``true * classes + given``, and their shares on top of that.
        held_out: For each sample, the factor by which its own entry falls without its count.
    """

    proneness: torch.Tensor
    level: torch.Tensor
    pairs: torch.Tensor
    extra: torch.Tensor
    held_out: torch.Tensor

    def share(self, true: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
        """P(``given`` | ``true``, the label is wrong)."""
        if len(self.level) > MAX_DENSE_CLASSES:
            return self._share(true, given)
        return lookup(self._table, given.add(true, alpha=len(self.level)))

    @cached_property
    def ceiling(self) -> torch.Tensor:
        """The rate of each class at which another label would be as common in it as its own."""
        largest = torch.zeros_like(self.level)
        largest.scatter_reduce_(0, self.pairs // len(self.level), self.extra, "amax")
        return 1 / (1 + self.level + largest)

    @cached_property
    def _table(self) -> torch.Tensor:
        classes = torch.arange(len(self.level), device=self.level.device)
        return self._share(classes[:, None], classes).flatten()

    def _share(self, true: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
        keys = given.add(true, alpha=len(self.level))
        found = torch.searchsorted(self.pairs, keys).clamp(max=len(self.pairs) - 1)
        extra = self.extra[found] * (self.pairs[found] == keys)
        return (extra + self.level[true]) * (true != given)


def uniform_transitions(evidence: Evidence) -> Transitions:
    ones, no_pair = torch.ones_like(evidence.shares), evidence.shares.new_zeros(1)
    held_out = torch.ones_like(evidence.hardness)
    return Transitions(ones, ones / (len(ones) - 1), no_pair.long(), no_pair, held_out)


def confused_transitions(evidence: Evidence, true: torch.Tensor, one_way: bool) -> Transitions:
    """From the clear samples' ``true`` and given classes, shrunk as far as their numbers warrant.

    With ``one_way``, only what one direction has beyond the other counts: overlap confuses two
    classes both ways.
    """
    classes, device = evidence.classes, true.device
    clear, true, given = (evidence.hardness < CLEAR).cpu(), true.cpu(), evidence.labels.cpu()
    totals = torch.bincount(true[clear], minlength=classes).double()
    counted = clear & (true != given)
    if not counted.any():
        return uniform_transitions(evidence)
    pairs, which, counts = (true * classes + given)[counted].unique(
        return_inverse=True, return_counts=True
    )
    rows, columns, counts = pairs // classes, pairs % classes, counts.double()
    if one_way:
        mirror = torch.searchsorted(pairs, columns * classes + rows).clamp(max=len(pairs) - 1)
        back = counts[mirror] * (pairs[mirror] == columns * classes + rows)
        back *= totals[rows] / totals[columns].clamp(min=1)
        counts = (counts - back - (counts + back).sqrt()).clamp(min=0)

    errors = torch.bincount(rows, counts, classes)
    overall, even = (errors.sum() + 0.5) / (totals.sum() + 1), 1 / (classes - 1)
    odds = torch.stack([overall, 1 - overall]).repeat_interleave(classes)
    rate_prior = _best_strength(torch.cat([errors, totals - errors]), odds, totals)
    share_prior = _best_strength(counts, even, errors)

    def entries(without: torch.Tensor) -> torch.Tensor:
        left = errors[rows] - without
        shares = (counts - without + share_prior * even) / (left + share_prior)
        return (left + rate_prior * overall) * shares

    held_out = torch.ones(len(given), dtype=torch.float64)
    held_out[counted] = (entries(counts.clamp(max=1)) / entries(0 * counts))[which]
    rates = (errors + rate_prior * overall) / (totals + rate_prior)
    proneness, level, extra, held_out = (
        values.float().to(device)
        for values in (
            rates * totals.sum() / (rates @ totals),
            share_prior * even / (errors + share_prior),
            counts / (errors + share_prior)[rows],
            held_out,
        )
    )
    return Transitions(proneness, level, pairs.to(device), extra, held_out)


def _best_strength(
    counts: torch.Tensor, shares: torch.Tensor | float, totals: torch.Tensor
) -> float:
    """The weight of a Dirichlet prior on these shares that makes the counts likeliest."""
    strengths = _STRENGTHS[:, None]
    cells = (counts + strengths * shares).lgamma() - (strengths * shares).lgamma()
    rows = strengths.lgamma() - (totals + strengths).lgamma()
    return float(_STRENGTHS[(cells.sum(dim=1) + rows.sum(dim=1)).argmax()])
