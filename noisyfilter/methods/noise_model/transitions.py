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
# The shares of the errors that may be drawn to like classes.
_PULLS = torch.tensor([0, 0.25, 0.5, 0.75, 0.9375], dtype=torch.float64, device="cpu")[:, None]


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

    Many classes leave few errors to each pair, so they are pooled to show how far errors go to like
    classes. With ``one_way``, only what one direction has beyond the other counts: overlap
    confuses like classes too, but both ways.
    """
    classes, device = evidence.classes, true.device
    clear, true, given = (evidence.hardness < CLEAR).cpu(), true.cpu(), evidence.labels.cpu()
    totals = torch.bincount(true[clear], minlength=classes).double()
    counted = clear & (true != given)
    if not counted.any():
        return uniform_transitions(evidence)
    pairs, which, likeness = _with_alike((true * classes + given)[counted], evidence.alike.cpu())
    rows, columns = pairs // classes, pairs % classes
    counts = torch.bincount(which, minlength=len(pairs)).double()
    if one_way:
        mirror = torch.searchsorted(pairs, columns * classes + rows).clamp(max=len(pairs) - 1)
        back = counts[mirror] * (pairs[mirror] == columns * classes + rows)
        back *= totals[rows] / totals[columns].clamp(min=1)
        counts = (counts - back - (counts + back).sqrt()).clamp(min=0)

    errors = torch.bincount(rows, counts, classes)
    overall, even = (errors.sum() + 0.5) / (totals.sum() + 1), 1 / (classes - 1)
    odds = torch.stack([overall, 1 - overall]).repeat_interleave(classes)
    rate_prior = _best_prior(torch.cat([errors, totals - errors]), odds[None], totals)[1]
    is_pooled = not one_way and classes > evidence.alike.shape[1]
    pulls, seen = _PULLS if is_pooled else _PULLS[:1], counts > 0
    guesses = (1 - pulls) * even + pulls * likeness
    best, share_prior = _best_prior(counts[seen], guesses[:, seen], errors)

    def entries(without: torch.Tensor) -> torch.Tensor:
        left = errors[rows] - without
        shares = (counts - without + share_prior * guesses[best]) / (left + share_prior)
        return (left + rate_prior * overall) * shares

    held_out = torch.ones(len(given), dtype=torch.float64)
    held_out[counted] = (entries(counts.clamp(max=1)) / entries(0 * counts))[which]
    rates = (errors + rate_prior * overall) / (totals + rate_prior)
    proneness, level, extra, held_out = (
        values.float().to(device)
        for values in (
            rates * totals.sum() / (rates @ totals),
            share_prior * (1 - pulls[best]) * even / (errors + share_prior),
            (counts + share_prior * pulls[best] * likeness) / (errors + share_prior)[rows],
            held_out,
        )
    )
    return Transitions(proneness, level, pairs.to(device), extra, held_out)


def _with_alike(keys: torch.Tensor, alike: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The sorted pairs of ``keys`` and of like classes, and the place of each key among them.

    Also each pair's likeness, which falls with the rank and sums to 1 for each true class.
    """
    near = (alike[:, :1] * len(alike) + alike[:, 1:]).flatten()
    pairs, places = torch.cat([near, keys]).unique(return_inverse=True)
    by_rank = 1 / torch.arange(1, alike.shape[1], dtype=torch.float64)
    likeness = by_rank.new_zeros(len(pairs))
    likeness[places[: len(near)]] = (by_rank / by_rank.sum()).repeat(len(alike))
    return pairs, places[len(near) :], likeness


def _best_prior(
    counts: torch.Tensor, shares: torch.Tensor, totals: torch.Tensor
) -> tuple[int, float]:
    """The Dirichlet prior that makes the counts likeliest: a row of ``shares``, and a weight."""
    strengths = _STRENGTHS[:, None]
    pseudocounts = strengths * shares[:, None]
    cells = (counts + pseudocounts).lgamma() - pseudocounts.lgamma()
    rows = strengths.lgamma() - (totals + strengths).lgamma()
    row, strength = divmod(int((cells.sum(dim=2) + rows.sum(dim=1)).argmax()), len(_STRENGTHS))
    return row, float(_STRENGTHS[strength])
