"""Fitting the true classes under a noise process, at each of a grid of rates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from noisyfilter.embed.probe import Rows
from noisyfilter.methods.noise_model.processes import Kind, Process

RATES = 12
# A weak Gaussian prior around zero, which keeps the weights finite where classes are far apart.
WEIGHT_PENALTY = 0.02
MAX_STEPS, SETTLED_GAIN = 20, 0.001


class Joint(NamedTuple):
    """(rates, columns, samples): P(true class), and P(true class, given label) in two parts."""

    belief: torch.Tensor
    right: torch.Tensor
    wrong: torch.Tensor

    @property
    def score(self) -> torch.Tensor:
        """P(the label is wrong | the label)."""
        wrong = self.wrong.sum(dim=1)
        return wrong / (wrong + self.right.sum(dim=1)).clamp(min=1e-30)


class Profile(NamedTuple):
    """How well a process explains the evidence's sample, with one entry for each rate.

    Attributes:
        evenness: 1 if all classes are as prone to errors, and near 0 if only a few are.
        noise_rate: The share of all labels that is wrong.
        overlap: How mixed the true classes are where the process acts, from 0 to 1 (chance).
        score: (rates, samples): the probability that each label is wrong.
    """

    kind: Kind
    evenness: float
    log_likelihood: np.ndarray
    noise_rate: np.ndarray
    overlap: np.ndarray
    score: np.ndarray


@dataclass(frozen=True)
class Fit:
    """The softmax ``weights`` that give the true classes, for each of the ``rates``."""

    process: Process
    rates: torch.Tensor
    weights: torch.Tensor
    impurity: torch.Tensor
    profile: Profile

    def joint(self, chosen: Rows, rows: Rows) -> Joint:
        rates = self.rates[chosen]
        offsets = self.process.evidence.column_sizes.log()
        belief = _belief(self.weights[chosen], self.process.terms(rates, rows), offsets)
        return Joint(belief, *(belief * part for part in self.process.label_chances(rates, rows)))


def rate_grid(device: torch.device) -> torch.Tensor:
    """Even in the angle, where a rate's sampling error is the same everywhere."""
    return torch.linspace(0, 1.28, RATES, device=device).sin().square()


def fit(process: Process, uniform: Fit | None = None) -> Fit:
    evidence, rows = process.evidence, process.evidence.sample
    rates = rate_grid(rows.device) * process.limit
    terms, (right, wrong) = process.terms(rates, rows), process.label_chances(rates, rows)
    start = uniform.weights if uniform else terms.new_tensor([3, 1, 0, 1][: terms.shape[1]])
    offsets = evidence.column_sizes.log()
    weights, log_likelihood, belief = likeliest_weights(terms, right + wrong, start, 1.0, offsets)

    noise_rate = process.error_rates(rates, evidence.predicted[rows][None], rows).mean(dim=(1, 2))
    candidates = evidence.candidates[rows].T.flatten()
    sizes = belief.new_zeros(RATES, evidence.classes)
    sizes.index_add_(1, candidates, belief.flatten(1)[:, : len(candidates)] / len(rows))
    # Gini impurity, over what class sizes alone would give: emptying a class explains nothing.
    impurity = 1 - belief.square().div_(evidence.column_sizes).sum(dim=1)
    if uniform:  # Without noise, all processes are the same one.
        impurity[0] = uniform.impurity[0]
    overlap = impurity @ process.exposure / (1 - sizes.square().sum(dim=1)).clamp(min=1e-6)
    score = Joint(belief, belief * right, belief * wrong).score
    columns = (column.cpu().numpy() for column in (log_likelihood, noise_rate, overlap, score))
    profile = Profile(process.kind, process.evenness, *columns)
    return Fit(process, rates, weights, impurity, profile)


def _belief(
    weights: torch.Tensor, terms: torch.Tensor, offsets: torch.Tensor | float
) -> torch.Tensor:
    logits = weights[:, None] @ terms.flatten(2)
    return logits.view(len(terms), *terms.shape[2:]).add_(offsets).softmax(dim=1)


def likeliest_weights(
    terms: torch.Tensor,
    chances: torch.Tensor,
    start: torch.Tensor,
    counts: torch.Tensor | float = 1.0,
    offsets: torch.Tensor | float = 0.0,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Newton's method for all rates at once: the weights, their log likelihood, and the belief.

    Each sample stands for ``counts`` like it. ``offsets`` are added to the columns' logits.
    """
    # SciPy's L-BFGS, a rate at a time, takes over fifteen times as long and leaves the device.
    terms = terms.contiguous()

    def evaluate(weights: torch.Tensor, rates: slice) -> list[torch.Tensor]:
        belief = _belief(weights, terms[rates], offsets)
        joint = belief * chances[rates]
        total = joint.sum(dim=1, keepdim=True).clamp_(min=1e-30)
        value = (counts * total.log()).sum(dim=(1, 2)) - WEIGHT_PENALTY * weights.square().sum(1)
        surprise = joint.div_(total).sub_(belief)
        return [weights, value, *_newton_step(terms[rates], weights, belief, surprise, counts)]

    weights, value, step, gain = best = evaluate(start.expand(terms.shape[:2]).clone(), slice(None))
    reach = torch.ones_like(value)
    for _ in range(MAX_STEPS):
        # A rate that cannot catch up with the best one needs no polishing.
        unsettled = gain * reach >= SETTLED_GAIN * (1 + value.max() - value)
        if not (places := unsettled.nonzero()[:, 0].tolist()):
            break
        rates = slice(places[0], places[-1] + 1)
        trial = evaluate(weights[rates] + step[rates] * reach[rates, None], rates)
        better = trial[1] > value[rates]
        for kept, tried in zip(best, trial, strict=True):
            kept[rates] = tried.where(better.view(-1, *[1] * (tried.ndim - 1)), kept[rates])
        reach[rates] = torch.where(better, (2 * reach[rates]).clamp(max=1), reach[rates] / 4)
    return weights, value, _belief(weights, terms, offsets)


def _newton_step(
    terms: torch.Tensor,
    weights: torch.Tensor,
    belief: torch.Tensor,
    surprise: torch.Tensor,
    counts: torch.Tensor | float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Uphill even where the likelihood is not concave; and the gain that the step promises.

    ``surprise`` is what the given label adds to the belief.
    """
    weighted = terms * belief[:, None]
    before = weighted.sum(dim=2)
    shift = torch.mul(terms, surprise[:, None], out=weighted).sum(dim=2)
    counted = counts * shift
    slope = counted.sum(dim=2) - 2 * WEIGHT_PENALTY * weights
    if isinstance(counts, torch.Tensor):
        weighted *= counts
    mixed = counted @ shift.add_(before, alpha=2).mT
    curvature = (mixed + mixed.mT) / 2 - weighted.flatten(2) @ terms.flatten(2).mT
    spectrum, axes = torch.linalg.eigh(curvature.cpu())
    inverse = (axes / (spectrum.abs() + 2 * WEIGHT_PENALTY)[:, None]) @ axes.mT
    step = (inverse.to(slope.device) @ slope[:, :, None])[:, :, 0]
    return step, (step * slope).sum(dim=1) / 2
