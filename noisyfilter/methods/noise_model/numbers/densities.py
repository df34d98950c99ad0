"""How likely each number is if it is right, and under each kind of error."""

from dataclasses import dataclass
from itertools import product
from math import lgamma, log, pi

import torch

from noisyfilter.embed.probe import Rows
from noisyfilter.methods.noise_model.mixture import mixture_rates
from noisyfilter.methods.noise_model.numbers.evidence import NumberEvidence
from noisyfilter.runtime.devices import tiles

# A right target's residual follows Student's t. Its shape is one of these degrees of freedom, and
# one of these scales.
type Shape = tuple[float, float]
FREEDOMS = (2.5, 4.0, 8.0, 30.0)
SCALES = tuple(0.4 * 1.14**step for step in range(11))
# The noise processes: the shares of another sample's value, of a wild one and of a near miss.
MIXES = ((0.9, 0.08, 0.02), (0.1, 0.8, 0.1), (0.05, 0.05, 0.9))
# In nats a sample. Near misses look much like a heavy tail of right targets, and since no real
# tail is exactly Student's, any lead of theirs would grow with the number of samples.
PENALTIES = (0.0, 0.001, 0.02)
# A near miss is off by about this many spreads.
NEAR_MISS = 6.0
# Another sample's value counts as an error from a deviation away, and this little when nearer.
NEARER = 0.02
# Quantiles that stand for the targets' distribution.
KNOTS = 32


def log_student(residuals: torch.Tensor, freedom: float, scale: float = 1.0) -> torch.Tensor:
    constant = lgamma((freedom + 1) / 2) - lgamma(freedom / 2) - log(freedom * pi * scale**2) / 2
    return constant - (freedom + 1) / 2 * residuals.square().div(freedom * scale**2).log1p()


@dataclass(frozen=True)
class Residuals:
    """``misses`` is (samples, targets), in spreads; ``errors`` has their log density by kind.

    ``rounding`` is the share of each squared spread that no shape can take away.
    """

    misses: torch.Tensor
    rounding: torch.Tensor
    errors: torch.Tensor

    @classmethod
    def of(cls, evidence: NumberEvidence, given: torch.Tensor, sample: torch.Tensor) -> Residuals:
        scales, predicted, spread, resolution = evidence
        knots = given[sample].quantile((torch.arange(KNOTS).to(given) + 0.5) / KNOTS, dim=0)
        deviation = scales.backward(knots.cpu()).std(dim=0).clamp(min=1e-300)
        width = knots.std(dim=0).clamp(min=1e-3)

        def units(values: torch.Tensor) -> torch.Tensor:
            """In standard deviations of the targets as the user measures them."""
            raw = scales.backward(values.cpu()) - scales.origin
            return (raw / deviation).clamp(-1e6, 1e6).to(given)

        def errors(rows: slice) -> torch.Tensor:
            value, centre, step = given[rows], predicted[rows], spread[rows]
            blur = (units(centre + step) - units(centre - step)).clamp(min=1e-6) / 2
            own, is_far = (
                (((units(others) - units(centre)).abs() - 1) / blur).sigmoid() + NEARER
                for others in (value, knots[:, None])
            )
            bandwidth = torch.hypot(torch.gradient(knots, dim=0)[0][:, None] * 2, step / 2)
            bumps = log_student((value - knots[:, None]) / bandwidth, 8).exp() / bandwidth
            swapped = (bumps.mean(dim=0) * own / is_far.mean(dim=0) * step).clamp(min=1e-30).log()
            reach = torch.hypot(2 * width, 2 * NEAR_MISS * step) / step
            wild = log_student(misses[rows] / reach, 1) - reach.log()
            near = log_student(misses[rows] - NEAR_MISS, 8, 2) - log(2)
            return torch.stack([swapped, wild, near])

        misses = ((given - predicted).abs() / spread).clamp(max=1e6)
        parts = tiles(len(given), 8 * KNOTS * given.shape[1], given.device)
        return cls(
            misses,
            (resolution / spread).square(),
            torch.cat([errors(rows) for rows in parts], dim=1),
        )

    def ratios(self, rows: Rows, shape: Shape) -> tuple[torch.Tensor, torch.Tensor]:
        """The log density of right targets, and (kinds, samples, targets) log ratios to it."""
        freedom, scale = shape
        scales = (scale**2 + self.rounding[rows] * (1 - scale**2)).sqrt()
        right = log_student(self.misses[rows] / scales, freedom) - scales.log()
        return right.sum(dim=1), (self.errors[:, rows] - right).clamp(max=60)


@dataclass(frozen=True)
class NumberMixture:
    """A wrong sample has one wrong number. ``shapes`` has the best t for each rate."""

    residuals: Residuals
    shapes: list[Shape]
    prior: torch.Tensor
    log_likelihood: torch.Tensor

    def columns(self, rates: Rows, rows: Rows) -> torch.Tensor:
        chosen = torch.arange(len(self.prior), device=self.prior.device)[rates].tolist()
        odds = torch.stack([_odds(self.residuals.ratios(rows, self.shapes[r])[1]) for r in chosen])
        joint = odds * self.prior[rates, :, None]
        return joint / joint.sum(dim=1, keepdim=True)


def number_mixtures(
    residuals: Residuals, sample: torch.Tensor, weight: float
) -> list[NumberMixture]:
    """One for each of ``MIXES``. Each sample counts ``weight`` in the likelihood."""
    rates = mixture_rates(sample.device)[:, None]
    priors = torch.stack(
        [torch.cat([1 - rates, rates * rates.new_tensor(mix)], 1) for mix in MIXES]
    )
    shapes, fits = list(product(FREEDOMS, SCALES)), []
    for shape in shapes:
        right, ratios = residuals.ratios(sample, shape)
        fits.append((priors @ _odds(ratios)).log_().sum(dim=2) + right.sum())
    best = torch.stack(fits).max(dim=0)
    evidence = (
        weight * (best.values - best.values.max())
        - len(sample) * rates.new_tensor(PENALTIES)[:, None]
    )
    return [
        NumberMixture(residuals, [shapes[place] for place in places], prior, log_likelihood)
        for places, prior, log_likelihood in zip(
            best.indices.tolist(), priors, evidence, strict=True
        )
    ]


def _odds(ratios: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(ratios.exp().mean(dim=2), (0, 0, 1, 0), value=1.0)
