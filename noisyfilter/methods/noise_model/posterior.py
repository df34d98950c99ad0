"""From evidence and a noise process to the probability of each sample's true class."""

from dataclasses import dataclass
from functools import cached_property
from math import log

import torch

from noisyfilter.devices import tiles
from noisyfilter.isolation import shuffled_rows
from noisyfilter.methods.noise_model.evidence import Evidence
from noisyfilter.methods.noise_model.transitions import Transitions

MAX_FIT_ROWS = 25_000
# Evidence below this counts as none.
EVIDENCE_FLOOR = 0.05
# The starting weights of each vote and of the probe. They make unanimous evidence near certain.
START = 1.0, 6.0
# Penalties that hold the weights there on small data, and vanish on large data. The loose one is
# for judging the features, which the starting weights would flatter.
FIRM, LOOSE, SMALL_DATA = 3.0, 0.2, 500
MAX_STEPS, SETTLED_GAIN = 15, 0.1


@dataclass(frozen=True)
class Belief:
    """``logits`` of each sample's candidate classes, from the features alone.

    Where there are more classes than candidates, a last column stands for all the others.
    """

    candidates: torch.Tensor
    logits: torch.Tensor

    @cached_property
    def probabilities(self) -> torch.Tensor:
        return self.logits.softmax(dim=1)

    @cached_property
    def predicted(self) -> torch.Tensor:
        best = self.logits[:, : self.candidates.shape[1]].argmax(dim=1, keepdim=True)
        return self.candidates.gather(1, best)[:, 0]

    @cached_property
    def margin(self) -> torch.Tensor:
        best_two = self.logits[:, : self.candidates.shape[1]].topk(2).values
        return best_two[:, 0] - best_two[:, 1]

    @cached_property
    def hardness(self) -> torch.Tensor:
        """Each sample's place, from 0 (clearest) to 1, among those predicted into its class."""
        order = self.margin.argsort(descending=True, stable=True)
        classes, by_class = self.predicted[order].sort(stable=True)
        places = torch.arange(len(order), device=order.device)
        places = (places - torch.searchsorted(classes, classes)) / torch.bincount(classes)[classes]
        return torch.empty_like(places).index_put_((order[by_class],), places)


def spread_rows(count: int, device: torch.device) -> torch.Tensor:
    """Enough rows to fit a few numbers on. Not a stride: labels often repeat with a period."""
    return shuffled_rows(count, 0, device)[:MAX_FIT_ROWS]


def first_guess(evidence: Evidence) -> Belief:
    """Enough to tell the clear samples from the hard ones, before any weight is fitted."""
    return Belief(evidence.candidates, evidence.values[..., 1:].mean(-1) + evidence.values[..., -1])


def label_odds(
    candidates: torch.Tensor, labels: torch.Tensor, noise: Transitions
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each column of a belief: the chance of the given label by truth, and by error."""
    is_given = candidates == labels[:, None]
    right, wrong = is_given * (1 - noise.rate[candidates]), noise.wrong(candidates, labels[:, None])
    others = len(noise.rate) - candidates.shape[1]
    if others:
        hidden = ~is_given.any(dim=1) * (1 - noise.rate[labels]) / others
        right = torch.cat([right, hidden[:, None]], dim=1)
        wrong = torch.cat([wrong, noise.wrong_from_any(labels)[:, None]], dim=1)
    return right, wrong


def fit_belief(
    evidence: Evidence,
    labels: torch.Tensor,
    noise: Transitions,
    earlier: Belief,
    growth: torch.Tensor | None = None,
    penalty: float = FIRM,
) -> Belief:
    """Weigh the evidence so that the given labels are likeliest, seen through the noise.

    ``growth`` multiplies each sample's odds of a wrong label.
    """
    classes, width = len(noise.rate), evidence.candidates.shape[1]
    sizes = (torch.bincount(earlier.predicted, minlength=classes) + 1) * (classes / len(labels))
    offset = torch.tensor([0.0] * width + ([log(classes - width)] if classes > width else []))
    offset = offset.to(labels.device, torch.float32)

    def terms(rows: slice | torch.Tensor) -> torch.Tensor:
        return _terms(evidence.candidates[rows], evidence.values[rows], noise, sizes.log())

    fitted = spread_rows(len(labels), labels.device)
    right, wrong = label_odds(evidence.candidates[fitted], labels[fitted], noise)
    likelihood = right + (wrong if growth is None else wrong * growth[fitted, None])
    penalty *= min(1.0, SMALL_DATA / len(labels))
    weights = _likeliest_weights(
        terms(fitted), offset, likelihood, evidence.values.shape[2], penalty
    )
    parts = tiles(len(labels), 8 * width**2, labels.device)
    return Belief(
        evidence.candidates, torch.cat([terms(rows) @ weights for rows in parts]) + offset
    )


def _terms(
    candidates: torch.Tensor, values: torch.Tensor, noise: Transitions, log_sizes: torch.Tensor
) -> torch.Tensor:
    # Votes count given labels. Taking away the votes that noise sends from one class to another
    # leaves votes for true classes.
    inflow = noise.wrong(candidates[:, None, :], candidates[:, :, None])
    kept = (1 - noise.rate[candidates, None]).clamp(min=0.1)
    votes = values / kept
    for _ in range(3):
        votes = torch.baddbmm(values, inflow, votes.clamp(min=0), alpha=-1) / kept
    logs = (votes.clamp(min=0) / EVIDENCE_FLOOR).log1p()
    size = log_sizes[candidates, None]
    terms = torch.cat([votes, logs, size, torch.zeros_like(size)], dim=2)
    if len(noise.rate) == candidates.shape[1]:
        return terms
    others = torch.zeros_like(terms[:, :1])
    others[..., -1] = 1
    return torch.cat([terms, others], dim=1)


def _likeliest_weights(
    terms: torch.Tensor,
    offset: torch.Tensor,
    likelihood: torch.Tensor,
    sources: int,
    penalty: float,
) -> torch.Tensor:
    """Newton's method. SciPy's optimisers would wake a second thread pool that fights torch's."""
    rows, columns, count = terms.shape
    # Samples along the last axis: sums over a few columns are then sums of long vectors.
    terms, likelihood = terms.permute(2, 1, 0).contiguous(), likelihood.T.contiguous()
    flat = terms.view(count, -1)
    start = terms.new_zeros(count)
    start[: sources - 1], start[sources - 1] = START

    def evaluate(weights: torch.Tensor) -> tuple[float, torch.Tensor, torch.Tensor]:
        belief = ((weights @ flat).view(columns, rows) + offset[:, None]).softmax(dim=0)
        joint = belief * likelihood
        total = joint.sum(dim=0).clamp(min=1e-30)
        loss = penalty * (weights - start).square().sum() - total.log().sum()
        return float(loss), belief, joint / total

    weights = start
    loss, belief, posterior = evaluate(weights)
    for _ in range(MAX_STEPS):
        before, after = (terms * belief).sum(dim=1), (terms * posterior).sum(dim=1)
        slope = (before - after).sum(dim=1) + 2 * penalty * (weights - start)
        curvature = (flat * (belief - posterior).flatten()) @ flat.T
        curvature += after @ after.T - before @ before.T
        spectrum, axes = torch.linalg.eigh(curvature.cpu())
        step = ((axes / (spectrum.abs() + 2 * penalty)) @ axes.T).to(slope.device) @ slope
        for halving in range(10):
            trial = weights - step / 2**halving
            outcome = evaluate(trial)
            if outcome[0] < loss:
                break
        else:
            break
        weights, gain, (loss, belief, posterior) = trial, loss - outcome[0], outcome
        if gain < SETTLED_GAIN:
            break
    return weights
