"""How often a tag that belongs is missing, and how often one that does not is there.

Among entries that the features make next to impossible, the share that is present is the second
rate. Likewise the first shows among entries that are next to certain.
"""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import torch

from noisyfilter.methods.noise_model.fitting import RATES, WEIGHT_PENALTY, likeliest_weights
from noisyfilter.methods.noise_model.mixture import mixture_rates
from noisyfilter.methods.noise_model.tags.evidence import Entries

# The noise processes: the share of the errors that are missing tags, and a penalty in nats.
MISSING_SHARES, PENALTIES = (0.5, 0.25, 0.75, 0.02, 0.98), (0.0, 2.0, 2.0, 3.0, 3.0)
# The first fit allows for this many missing and extra tags a sample, lest they flatten it.
ALLOWANCE = 0.05
BINS = 96
# Noise and weak features often explain the tags equally well. The prior then favours noise by
# this many nats for each unit of its rate, times the share of the variance that is explained.
# Fewer samples than PRIOR_ROWS could not overrule that, so they get less of it.
NOISE_PRIOR, PRIOR_ROWS = 75.0, 400


class Flips(NamedTuple):
    """``counts`` is (processes, rates, 2): the missing and the extra tags of an average sample."""

    counts: torch.Tensor
    log_likelihood: torch.Tensor

    @property
    def likeliest(self) -> torch.Tensor:
        return self.counts.flatten(0, 1)[self.log_likelihood.argmax()]


def flip_rates(found: Entries, samples: int, explained: float) -> Flips:
    """From the entries of so many samples. A sample's other tags may be wrong too, so they have
    no say in this.
    """
    blind = found.blind
    log_odds = blind.terms @ logistic_weights(blind, samples, torch.full((2,), ALLOWANCE))
    # Entries with about the same odds are fitted as one.
    low, high = log_odds.aminmax()
    levels = ((log_odds - low) / (high - low + 1e-6) * (BINS - 1)).round().long()
    bins = levels + BINS * found.present
    sizes = log_odds.new_zeros(2 * BINS).index_add_(0, bins, found.weight)
    centres = low + (high - low) * torch.linspace(0, 1, BINS).to(low).repeat(2)
    terms = torch.stack([centres, torch.ones_like(centres)])
    terms = torch.stack([torch.zeros_like(terms), terms], dim=1)

    shares = log_odds.new_tensor(MISSING_SHARES)[:, None, None]
    errors = -(1 - mixture_rates(low.device)[:, None]).log()
    counts = errors * torch.cat([shares, 1 - shares], dim=2)
    missing, extra = _entry_rates(found, samples, counts).flatten(0, 1).T
    shown = torch.stack([extra, 1 - missing], dim=1)[..., None]
    chances = torch.cat([1 - shown, shown], dim=2).repeat_interleave(BINS, dim=2)
    start = terms.new_tensor([1, 0])
    fits = likeliest_weights(terms.expand(len(chances), *terms.shape), chances, start, sizes)[1]
    preference = NOISE_PRIOR * min(samples / PRIOR_ROWS, 1) * explained * mixture_rates(low.device)
    return Flips(counts, fits.view(-1, RATES) + preference - fits.new_tensor(PENALTIES)[:, None])


def logistic_weights(found: Entries, samples: int, counts: torch.Tensor) -> torch.Tensor:
    """Of the terms, if an average sample has these ``counts`` of missing and extra tags."""
    missing, extra = _entry_rates(found, samples, counts).tolist()
    present, weight, terms = found.present.cpu(), found.weight.cpu(), found.terms.cpu()
    # On whitened terms the search takes a few dozen steps.
    moments = (terms.T @ terms / len(terms)).double() + 1e-3 * torch.eye(terms.shape[1])
    whiten = torch.linalg.cholesky(moments).inverse().T.float()
    white = (terms @ whiten * torch.where(present, 1, -1)[:, None]).T.contiguous()
    by_error, reach = torch.where(present, extra, missing), 1 - missing - extra

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        agreement = (torch.from_numpy(values).float() @ white).sigmoid()
        chance = by_error + reach * agreement
        slope = white @ (weight * reach * agreement * (agreement - 1) / chance)
        total = WEIGHT_PENALTY * values @ values - float(
            (weight * chance.log()).sum(dtype=torch.float64)
        )
        return total, slope.numpy() + 2 * WEIGHT_PENALTY * values

    best = scipy.optimize.minimize(
        loss, np.zeros(len(white)), jac=True, method="L-BFGS-B", options={"ftol": 1e-5}
    )
    return (whiten @ torch.from_numpy(best.x).float()).to(found.terms)


def _entry_rates(found: Entries, samples: int, counts: torch.Tensor) -> torch.Tensor:
    """From counts a sample to shares of the tags that belong, and of those that do not."""
    present, total = float(found.present.sum()) / samples, float(found.weight.sum()) / samples
    belong = (present + counts[..., 0] - counts[..., 1]).clamp(
        present / 4, total - (total - present) / 4
    )
    return (counts / torch.stack([belong, total - belong], dim=-1).clamp(min=1e-6)).clamp(max=0.49)
