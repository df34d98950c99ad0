"""The noise process: how often each true class is given each label."""

from dataclasses import dataclass
from functools import cached_property

import torch

# Every label may be wrong at this rate, so that a lone error among clean labels is found. It is
# spread by class size, so that a rare class is not taken for a common one's errors.
BACKGROUND_RATE = 0.003
MAX_DENSE_CLASSES = 2048
_STRENGTHS = torch.logspace(-0.5, 5, 23, dtype=torch.float64)


@dataclass(frozen=True)
class Transitions:
    """A class-by-class matrix, stored as the pairs seen and a level rate for the others."""

    rate: torch.Tensor
    level: torch.Tensor
    prior: torch.Tensor
    pairs: torch.Tensor
    extra: torch.Tensor

    def wrong(self, true: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
        """P(``given`` | ``true``) where the two differ, else 0."""
        classes = len(self.rate)
        if classes <= MAX_DENSE_CLASSES:
            return self._table.take(given.add(true, alpha=classes))
        keys = true * classes + given
        found = torch.searchsorted(self.pairs, keys).clamp(max=len(self.pairs) - 1)
        return self._with_level(self.extra[found] * (self.pairs[found] == keys), true, given)

    @cached_property
    def _table(self) -> torch.Tensor:
        classes = torch.arange(len(self.rate), device=self.rate.device)
        extra = self.extra.new_zeros(len(classes) ** 2).index_put_((self.pairs,), self.extra)
        return self._with_level(extra.view(len(classes), -1), classes[:, None], classes)

    def _with_level(
        self, extra: torch.Tensor, true: torch.Tensor, given: torch.Tensor
    ) -> torch.Tensor:
        return (extra + self.level[true] + BACKGROUND_RATE * self.prior[given]) * (true != given)

    def wrong_from_any(self, given: torch.Tensor) -> torch.Tensor:
        """The same from a class about which nothing is known."""
        return self.level.mean() + BACKGROUND_RATE * self.prior[given]


def uniform_transitions(rate: float, prior: torch.Tensor) -> Transitions:
    rates = torch.full_like(prior, rate)
    no_pair = prior.new_zeros(1)
    return Transitions(rates, rates / (len(prior) - 1), prior, no_pair.long(), no_pair)


def estimate_transitions(
    true: torch.Tensor, given: torch.Tensor, weights: torch.Tensor, prior: torch.Tensor
) -> Transitions:
    """From weighted (true, given) pairs, shrunk toward uniform noise by how well it is measured."""
    classes = len(prior)
    pairs, which = (true * classes + given).unique(return_inverse=True)
    counts = torch.bincount(which, weights).cpu().double()
    rows, off = (pairs // classes).cpu(), (pairs // classes != pairs % classes).cpu()
    totals = torch.bincount(rows, counts, classes)
    errors = torch.bincount(rows, counts * off, classes)

    overall = (errors.sum() / totals.sum()).clamp(1e-6, 1 - 1e-6)
    outcomes = torch.cat([errors, totals - errors])
    shares = torch.stack([overall, 1 - overall]).repeat_interleave(classes)
    strength = _best_strength(outcomes, shares, totals)
    rate = (errors + strength * overall) / (totals + strength)

    share = torch.tensor(1 / (classes - 1))
    strength = _best_strength(counts[off], share, errors)
    per_error = rate / (errors + strength)
    rate, level, extra = (
        values.float().to(prior.device)
        for values in (rate, per_error * strength * share, per_error[rows] * counts * off)
    )
    return Transitions(rate, level, prior, pairs, extra)


def _best_strength(counts: torch.Tensor, shares: torch.Tensor, totals: torch.Tensor) -> float:
    """The weight of a Dirichlet prior on these shares that makes the counts likeliest."""
    strengths = _STRENGTHS[:, None]
    cells = (counts + strengths * shares).lgamma() - (strengths * shares).lgamma()
    rows = strengths.lgamma() - (totals + strengths).lgamma()
    return float(_STRENGTHS[(cells.sum(dim=1) + rows.sum(dim=1)).argmax()])
