"""What the other samples predict for each sample's numbers, and how closely."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from noisyfilter.embed.probe import Probe
from noisyfilter.methods.noise_model.numbers.scales import Scales, typical
from noisyfilter.methods.noise_model.numbers.sources import best_mix, plus, ridge, trees
from noisyfilter.runtime.devices import take, tiles
from noisyfilter.runtime.threads import map_on
from noisyfilter.search import Space

FIT_ROWS, LANDMARKS = 16_384, 512
# Each round fits to targets from which the last round's gross errors have been taken.
ROUNDS = 3
# A residual of this many typical ones counts half.
HALF_TRUST = 5.0
# Distances to this many samples tell how remote a sample is.
ANCHORS = 128


class NumberEvidence(NamedTuple):
    """(samples, targets) on the chosen ``scales``. Neither uses the sample's own target."""

    scales: Scales
    predicted: torch.Tensor
    spread: torch.Tensor
    resolution: torch.Tensor


@dataclass(frozen=True)
class Spread:
    """The log of a miss, as a sum of signs that a sample is hard.

    They are hard neighbours, the size of the target, discord among the sources, and remoteness.
    """

    anchors: torch.Tensor
    usual_reach: torch.Tensor
    usual_discord: torch.Tensor
    bounds: torch.Tensor

    @classmethod
    def of(cls, features: torch.Tensor, guesses: torch.Tensor, targets: torch.Tensor) -> Spread:
        reach = _reach(features, features[:ANCHORS]).quantile(0.95).clamp(min=1e-30)
        bounds = targets.quantile(targets.new_tensor([0.01, 0.99]), dim=0)
        return cls(features[:ANCHORS], reach, typical(guesses.std(dim=2)), bounds)

    def terms(
        self,
        features: torch.Tensor,
        guesses: torch.Tensor,
        predicted: torch.Tensor,
        local: list[torch.Tensor],
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """(samples, targets, terms), and a factor on the spread that they give."""
        size = predicted.clamp(*self.bounds).asinh()
        discord = (guesses.std(dim=2) / self.usual_discord).log1p()
        remote = (_reach(features, self.anchors) / self.usual_reach).expand_as(size)
        terms = [*local, size, size.abs(), discord, remote.log1p(), torch.ones_like(size)]
        # Too few samples lie beyond the usual reach to learn from, so there the spread just grows.
        return torch.stack(terms, dim=2), remote.clamp(min=1).square()


def gather_evidence(space: Space, values: torch.Tensor, order: torch.Tensor) -> NumberEvidence:
    """``values`` is (samples, targets), float64 on the CPU. The first of ``order`` are fitted."""
    fitted, rest = order[:FIT_ROWS], order[FIT_ROWS:]
    features, known = space.features[fitted], values[fitted.cpu()]
    probes = linear, kernel = [Probe(features, 1, space.seed, count) for count in (0, LANDMARKS)]
    scales, cleaned = _best_scales(known, probes)
    targets = scales.forward(known).to(space.device)
    for last in [False] * (ROUNDS - 1) + [True]:
        line = ridge(linear, cleaned)
        sources = [line, ridge(kernel, cleaned), plus(line, ridge(kernel, cleaned - line.held_out))]
        if last and space.tabular:
            sources.append(trees(features, cleaned))
        guesses = torch.stack([source.held_out for source in sources], dim=2)
        mix = best_mix(guesses, targets)
        residuals = targets - (guesses * mix).sum(dim=2)
        cleaned = targets - residuals * (1 - _trust(residuals))

    misses = (residuals.abs() + typical(residuals.abs()) / 4).log()
    model, local = Spread.of(features, guesses, targets), [ridge(each, misses) for each in probes]
    predicted, spread = space.features.new_empty(2, *values.shape)
    predicted[fitted] = targets - residuals
    terms, factor = model.terms(
        features, guesses, predicted[fitted], [each.held_out for each in local]
    )
    trust = torch.ones_like(misses)
    for _ in range(ROUNDS):
        weights = _least_squares(terms, misses, trust)
        trust = _trust(residuals / (terms * weights).sum(dim=2).exp())
    spread[fitted] = (terms * weights).sum(dim=2).exp() * factor

    def predict(tile: slice) -> None:
        rows, others = rest[tile], take(space.features, rest[tile])
        guesses = torch.stack([source.of_others(others) for source in sources], dim=2)
        predicted[rows] = (guesses * mix).sum(dim=2)
        terms, factor = model.terms(
            others, guesses, predicted[rows], [each.of_others(others) for each in local]
        )
        spread[rows] = (terms * weights).sum(dim=2).exp() * factor

    list(map_on(space.device, predict, tiles(len(rest), 2 * LANDMARKS, space.device, 8192)))
    resolution = _resolution(targets)
    return NumberEvidence(scales, predicted, torch.hypot(spread, resolution), resolution)


def _reach(features: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
    return torch.cdist(features, anchors).kthvalue(min(3, len(anchors)), keepdim=True).values


def _best_scales(known: torch.Tensor, probes: list[Probe]) -> tuple[Scales, torch.Tensor]:
    """For each target, the scale on which the residuals are likeliest; and the targets on it,
    with the wildest drawn in.
    """
    candidates, device = Scales.candidates(known), probes[0].fitted.device
    scaled = candidates.forward(known[:, None]).flatten(1).to(device)
    low, high = scaled.quantile(scaled.new_tensor([0.1, 0.9]), dim=0)
    margin = 2 * (high - low).clamp(min=1)
    cleaned = tamed = scaled.clamp(low - margin, high + margin)
    # A line goes first: a kernel would bend toward a gross error, and blame its neighbours.
    for used in (probes[:1], probes[:1], probes):
        guesses = torch.stack([ridge(probe, cleaned).held_out for probe in used], dim=2)
        residuals = tamed - (guesses * best_mix(guesses, tamed)).sum(dim=2)
        cleaned = tamed - residuals * (1 - _trust(residuals))
    spread = typical(residuals.abs())
    # Student's t with three degrees of freedom.
    cost = (spread.log() + 2 * (residuals / spread).square().div(5).log1p()).mean(dim=0).cpu()
    bends = (
        cost.view(candidates.origin.shape) - candidates.log_slope(known[:, None]).mean(dim=0)
    ).argmin(dim=0)
    return candidates.chosen(bends), cleaned[:, bends * len(bends) + torch.arange(len(bends))]


def _trust(residuals: torch.Tensor) -> torch.Tensor:
    return 1 / (1 + (residuals / (HALF_TRUST * typical(residuals.abs()))) ** 4)


def _resolution(targets: torch.Tensor) -> torch.Tensor:
    """The chance that two targets are equal, times their deviation.

    Scaled so, it is half a step of rounded targets. It also keeps a value that most samples
    share, such as zero, from making all others look wild.
    """
    columns = targets.T.contiguous().sort().values
    ties = torch.searchsorted(columns, columns, right=True) - torch.searchsorted(columns, columns)
    return (
        3**0.5 * ties.float().mean(dim=1) / len(targets) * columns.clamp(-3, 3).std(dim=1)
    ).clamp(min=1e-6)


def _least_squares(terms: torch.Tensor, targets: torch.Tensor, trust: torch.Tensor) -> torch.Tensor:
    """(targets, terms): weighted, and with a light penalty."""
    terms, weighted = terms.permute(1, 0, 2), (terms * trust[..., None]).permute(1, 2, 0)
    gram = (weighted @ terms).cpu().double() + torch.eye(terms.shape[2]) * 0.1
    return torch.linalg.solve(gram, (weighted @ targets.T[..., None]).cpu().double())[..., 0].to(
        terms
    )
