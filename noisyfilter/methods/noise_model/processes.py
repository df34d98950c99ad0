"""Noise processes: the ways in which labels may have gone wrong, each at any rate.

Tensors here are (rates, columns, samples). The columns are a sample's candidate classes, and
where there are more classes than those, the bands of the others.
"""

from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

import torch
from torch.nn.functional import pad

from noisyfilter.embed.probe import Rows
from noisyfilter.methods.noise_model.evidence import Evidence
from noisyfilter.methods.noise_model.regions import regional_rates
from noisyfilter.methods.noise_model.transitions import (
    Transitions,
    confused_transitions,
    uniform_transitions,
)
from noisyfilter.runtime.devices import lookup

# Every label may be wrong at this rate, so that a lone error among clean labels is found. It is
# spread by class size, so that a rare class is not taken for a common one's errors.
BACKGROUND_RATE = 0.002
# Support below this is within the sources' own sampling error.
SUPPORT_FLOOR = 0.03
# Priors on annotators: their log odds of an error grow by this much from the clearest sample to
# the hardest, and their log odds of choosing a class by this much with its support.
GROWTH, ATTRACTION = 2.0, 3.0

Kind = Enum("Kind", "UNIFORM ONE_WAY PAIRWISE REGIONAL GRADED HUMAN")


@dataclass(frozen=True)
class Process:
    """``odds`` multiplies each sample's odds of a wrong label."""

    kind: Kind
    evidence: Evidence
    transitions: Transitions
    odds: torch.Tensor

    @cached_property
    def exposure(self) -> torch.Tensor:
        """How the errors are shared out over the evidence's sample."""
        rows = self.evidence.sample
        weights = self.transitions.proneness[self.evidence.predicted[rows]]
        weights = weights * self.odds[rows] if self.kind is Kind.REGIONAL else weights
        return weights / weights.sum()

    @cached_property
    def limit(self) -> float:
        """The rate at which the affected classes' labels would stop leading in them."""
        true, shape = self.evidence.predicted[self.evidence.sample], self.transitions
        return 1 / float(self.exposure @ (shape.proneness / shape.ceiling)[true])

    @property
    def evenness(self) -> float:
        """The geometric mean of the classes' rates, over their arithmetic mean."""
        proneness, shares = self.transitions.proneness, self.evidence.shares
        return float((proneness.log() @ shares).exp() / (proneness @ shares))

    def error_rates(self, rates: torch.Tensor, true: torch.Tensor, rows: Rows) -> torch.Tensor:
        """P(wrong label) for each rate, if the classes of ``rows`` are ``true`` (columns, rows)."""
        by_class = self._class_rates(rates)
        odds = lookup(by_class / (1 - by_class), true) * self.odds[rows]
        return odds / (1 + odds)

    def label_chances(self, rates: torch.Tensor, rows: Rows) -> tuple[torch.Tensor, torch.Tensor]:
        """For each true class, the chance of the given label by truth, and by error."""
        evidence, shape = self.evidence, self.transitions
        true, given = evidence.candidates[rows].T.contiguous(), evidence.labels[rows]
        is_given = true == given
        choice = shape.share(true, given)
        choice *= torch.where(true == evidence.predicted[rows], shape.held_out[rows], 1)
        if self.kind is Kind.HUMAN:
            pull = (ATTRACTION * evidence.support[rows].T).expm1()
            total = 1 + (shape.share(true[:, None], true) * pull).sum(dim=1)
            choice *= (1 + (pull * is_given).sum(dim=0)) / total
        weight = is_given.float()
        if bands := len(evidence.bands.sizes):
            beyond = evidence.bands.shares(evidence.place[rows]) * ~is_given.any(dim=0)
            weight = torch.cat([weight, beyond])
            choice = torch.cat([choice, (1 - beyond) / (evidence.classes - 1)])
            true = torch.cat([true, given.expand(bands, -1)])
        errors = self.error_rates(rates, true, rows)
        background = BACKGROUND_RATE * evidence.shares[given] * (1 - weight)
        return (1 - errors) * weight, torch.addcmul(background, errors, choice)

    def terms(self, rates: torch.Tensor, rows: Rows) -> torch.Tensor:
        """(rates, terms, columns, samples): what the logits of the true classes are a sum of."""
        evidence = self.evidence
        true = evidence.candidates[rows]
        support = evidence.support[rows]
        if self.kind is Kind.REGIONAL:  # Only a global model sees past a region of bad labels.
            support = support.lerp(evidence.linear[rows], self.odds[rows, None])
        support = self._without_noise(rates, rows, support)
        sizes = lookup(self._class_sizes(rates).log(), true.T)
        terms = torch.stack([support, (support.clamp(min=0) / SUPPORT_FLOOR).log1p(), sizes], 1)
        if bands := len(evidence.bands.depths):
            terms = pad(terms, (0, 0, 0, bands, 0, 1))
            terms[:, -1, -bands:] = -evidence.bands.depths[:, None]
        return terms

    def _class_rates(self, rates: torch.Tensor) -> torch.Tensor:
        shape = self.transitions
        return torch.minimum(rates[:, None] * shape.proneness, 0.95 * shape.ceiling)

    def _class_sizes(self, rates: torch.Tensor) -> torch.Tensor:
        """(rates, classes): the sizes of the true classes, over their mean."""
        shape, shares, errors = self.transitions, self.evidence.shares, self._class_rates(rates)
        level = (errors * shape.level @ shares)[:, None]
        sizes = (shares - level) / (1 - errors - level).clamp(min=0.02)
        return sizes.clamp(min=0.2 * shares) * len(shares)

    def _without_noise(
        self, rates: torch.Tensor, rows: Rows, support: torch.Tensor
    ) -> torch.Tensor:
        """Support is for given labels. Inverting the transition matrix gives it for true ones."""
        shape, errors = self.transitions, self._class_rates(rates)
        if self.kind in (Kind.UNIFORM, Kind.REGIONAL, Kind.GRADED):
            odds = (errors / (1 - errors))[:, :1] * (
                self.odds[rows] if self.kind is Kind.GRADED else 1
            )
            level = (odds / (1 + odds))[:, None] * shape.level[0]
            return (support.T - level) / (1 - level * len(shape.level)).clamp(min=0.02)
        # The even part of the noise comes out exactly, and the rest by Jacobi iteration.
        true, level = self.evidence.candidates[rows], errors * shape.level @ self.evidence.shares
        inflow = shape.share(true[:, None, :], true[:, :, None])
        errors = lookup(errors.T.contiguous(), true, dim=0)
        kept, uneven = (1 - errors - level).clamp(min=0.02), support[:, :, None] - level
        solved = uneven / kept
        for _ in range(3):
            solved = solved.clamp_(0, 1)
            even = level * (solved.sum(dim=1, keepdim=True) - solved)
            solved = torch.baddbmm(uneven + even, inflow, errors * solved, alpha=-1).div_(kept)
        return solved.permute(2, 1, 0)


def noise_processes(evidence: Evidence, verified: torch.Tensor) -> list[Process]:
    """The uniform process first. ``verified`` holds true classes where they are known, else -1."""
    true = torch.where(verified >= 0, verified, evidence.predicted)
    even = torch.ones_like(evidence.hardness)
    uniform = Process(Kind.UNIFORM, evidence, uniform_transitions(evidence), even)
    pairwise = Process(Kind.PAIRWISE, evidence, confused_transitions(evidence, true, False), even)
    processes = [uniform, pairwise]
    if (local := regional_rates(evidence)) is not None:
        odds = local / (1 - local)
        processes.append(replace(uniform, kind=Kind.REGIONAL, odds=odds / odds.max()))
    # Between two classes, any difference is one way, and errors on hard samples are plain overlap.
    if evidence.classes > 2:
        one_way = confused_transitions(evidence, true, True)
        growth = (GROWTH * (evidence.hardness - 0.5)).exp()
        processes.append(Process(Kind.ONE_WAY, evidence, one_way, even))
        processes.append(replace(uniform, kind=Kind.GRADED, odds=growth))
        processes.append(replace(pairwise, kind=Kind.HUMAN, odds=growth))
    return processes
