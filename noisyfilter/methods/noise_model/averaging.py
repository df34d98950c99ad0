"""The posterior over noise processes and rates. docs/noise-model.md gives the equation.

Arrays are (processes, rates), and with hidden errors (processes, rates, hidden odds).
"""

from math import hypot
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import Akima1DInterpolator
from scipy.special import log_expit, log_softmax, logsumexp, softmax

from noisyfilter.methods.noise_model.fitting import RATES, Profile
from noisyfilter.methods.noise_model.processes import Kind

# Noise and overlap often explain the labels equally well. The prior then favours classes that are
# apart, with this many nats for each unit of 1 / sqrt(overlap).
SEPARATION_PRIOR = 28.0
# n samples cannot show an overlap under this over sqrt(n).
OVERLAP_RESOLUTION = 11.0
# Many data sets have a gap between their classes. An overlap of nearly zero,
# on this scale, earns this many nats.
GAP_SCALE, GAP_PRIOR = 0.04, 20.0
# By luck, features explain a few labels. It is even odds that this many are a real signal.
HALF_SIGNAL = 7.0
# In nats against uniform noise: a fixed part, and a part times the square of the overlap that is
# left. Overlap imitates confusion both ways, but seldom one way.
SHAPE_PENALTY = {
    Kind.UNIFORM: (0, 0),
    Kind.ONE_WAY: (-2, 0),
    Kind.PAIRWISE: (2, 20),
    Kind.REGIONAL: (3, 0),
    Kind.GRADED: (3, 0),
    Kind.HUMAN: (0, 100),
}
# People's errors on hard samples look like overlap, so their rate is about twice what a constant
# rate shows, give or take this much in its log. Only a large gain in separation reveals them.
HUMAN_RATIO, HUMAN_SPREAD, HUMAN_SEPARATION_PRIOR = 2.0, 0.5, 160.0
# Errors that follow the features leave no trace in the data. This share of data sets is taken to
# have them, at one of these odds, and the lower ones more often.
HIDDEN_ODDS, HIDDEN_PRIOR = np.append(0, np.geomspace(0.02, 8, 23)), 0.07
# How far off a known rate may be, and how often a verdict is.
KNOWN_RATE_ERROR, VERDICT_ERROR = 0.005, 0.01
# The model is only approximate, so the interval takes the labels' evidence to this power, and
# the preference for separation to its square.
TEMPERING = 0.5
# Rates with less of the posterior than this are not worth a pass over all rows.
NEGLIGIBLE = 0.02
# Even the clearest label keeps these odds of a hidden error.
DOUBT_FLOOR = 0.005

# The likelihood is often narrower than the gaps between the fitted rates.
_FINE = np.linspace(0, RATES - 1, 8 * (RATES - 1) + 1)
_LINEAR = np.maximum(1 - np.abs(_FINE[:, None] - np.arange(RATES)), 0)


class Verdicts(NamedTuple):
    """For reviewed samples: ``score`` is (processes, rates, samples), before the verdict."""

    score: np.ndarray
    doubt: np.ndarray
    wrong: np.ndarray


class RatePosterior(NamedTuple):
    """``weights`` is over the fitted rates, and sums to 1.

    A 90% interval reaches ``below`` and ``above`` the mean. The ``likely`` rate is reached at 7:1.
    """

    weights: np.ndarray
    below: float
    above: float
    likely: float

    def interval(self, score: torch.Tensor) -> tuple[float, float]:
        """For the share of wrong labels, which is uncertain even at a known rate."""
        mean, spread = float(score.mean()), float((score * (1 - score)).mean() / len(score)) ** 0.5
        below, above = (hypot(max(reach, 0), 1.645 * spread) for reach in (self.below, self.above))
        return max(mean - below, 0.0), min(mean + above, 1.0)

    def leading(self, device: torch.device) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each process, the rates that count, and their (rates, hidden odds) weights."""
        shares = self.weights.sum(axis=2)
        weights = self.weights * (shares >= min(NEGLIGIBLE, shares.max()))[:, :, None]
        scaled = torch.from_numpy((weights / weights.sum()).astype(np.float32)).to(device)
        used = [part.sum(dim=1).nonzero()[:, 0] for part in scaled]
        return [(rates, part[rates]) for rates, part in zip(used, scaled, strict=True)]


def doubt_of(agreement: torch.Tensor) -> torch.Tensor:
    """The root of each label's odds of being contradicted, were there no noise."""
    return (1 / agreement.clamp(1e-6, 1) - 1 + DOUBT_FLOOR).sqrt()


def with_hidden(visible: torch.Tensor, weights: torch.Tensor, doubt: torch.Tensor) -> torch.Tensor:
    """The weighted sum of (rates, samples) scores, each raised by the chance of a hidden error."""
    hidden = 1 - 1 / (1 + doubt.new_tensor(HIDDEN_ODDS)[:, None] * doubt)
    return weights.sum(dim=1) @ visible + ((1 - visible) * (weights @ hidden)).sum(dim=0)


def hidden_errors(doubt: np.ndarray) -> np.ndarray:
    """(hidden odds, samples): the chance that a label which passes for right is wrong."""
    odds = HIDDEN_ODDS[:, None].astype(np.float32) * doubt
    return odds / (1 + odds)


def weigh(
    profiles: list[Profile],
    doubt: np.ndarray,
    known_rate: float | None = None,
    verdicts: Verdicts | None = None,
) -> RatePosterior:
    """``profiles`` begin with the uniform process, and ``doubt`` is for their samples."""
    score = np.stack([profile.score for profile in profiles])
    hidden = (1 - score) @ hidden_errors(doubt).T / len(doubt)
    rates = _LINEAR @ (np.stack([profile.noise_rate for profile in profiles])[..., None] + hidden)
    explained = max(len(doubt) * (1 - float(profiles[0].overlap[0])), 1e-3)
    signal = 1 / (1 + (HALF_SIGNAL / explained) ** 4)

    hidden_prior = HIDDEN_PRIOR * softmax(-np.log(HIDDEN_ODDS[1:]) / 2)
    by_knowledge = np.log(np.append(1 - HIDDEN_PRIOR, hidden_prior))
    if known_rate is not None:
        by_knowledge = by_knowledge - ((rates - known_rate) / KNOWN_RATE_ERROR) ** 2 / 2
    if verdicts is not None:
        # Given the label, so that it does not matter how the reviewed samples were chosen.
        right = (1 - verdicts.score[:, :, None]) * (1 - hidden_errors(verdicts.doubt))
        chance = np.abs(verdicts.wrong - right) * (1 - 2 * VERDICT_ERROR) + VERDICT_ERROR
        by_knowledge = by_knowledge + _LINEAR @ np.log(chance).sum(axis=3)

    # Without signal there is nothing to act on, though the rate could be anything.
    log_weights = _log_posterior(profiles, rates[..., 0], signal)[..., None] + by_knowledge
    log_weights[0, 0, 0] -= np.log(signal)
    weights = softmax(log_weights)
    tempered = TEMPERING * _log_posterior(profiles, rates[..., 0], signal * TEMPERING)
    # These labels' own share of errors is often known better than the rate behind it.
    shares = _LINEAR @ (score.mean(axis=2)[..., None] + hidden)
    low, high = _quantiles(shares, softmax(tempered[..., None] + by_knowledge), [0.05, 0.95])
    mean, (likely,) = float((weights * shares).sum()), _quantiles(rates, weights, [1 / 8])
    return RatePosterior(_LINEAR.T @ weights, mean - low, high - mean, likely)


def _log_posterior(profiles: list[Profile], rates: np.ndarray, preference: float) -> np.ndarray:
    """``preference`` scales the prior on separation."""
    kinds = [profile.kind for profile in profiles]
    log_likelihood = _smooth(np.stack([profile.log_likelihood for profile in profiles]))
    overlap = np.exp(_smooth(np.log(np.stack([profile.overlap for profile in profiles]) + 1e-3)))
    separation = preference * _separation_gain(overlap, profiles[0].score.shape[1])
    fixed, imitation = np.array([SHAPE_PENALTY[kind] for kind in kinds]).T[..., None]
    weights = _discounted(log_likelihood, log_likelihood[0].max())
    weights += SEPARATION_PRIOR * separation - fixed - imitation * overlap**2
    gap = np.exp(-overlap / GAP_SCALE)
    weights += preference * GAP_PRIOR * (gap - gap[:, :1])
    # No noise at all is as likely as all rates of uniform noise together.
    weights[:, 1:] -= np.log(len(_FINE) - 1)
    weights[1:, 0] = -np.inf
    if Kind.HUMAN not in kinds:
        return log_softmax(weights)

    # The constant rates say whether there is noise; the human process competes for its share.
    human = kinds.index(Kind.HUMAN)
    weights[human] = -np.inf
    noisy, given_noise = logsumexp(weights[:, 1:]), softmax(weights[:, 1:])
    best_constant = np.delete(log_likelihood, human, axis=0).max()
    level = log_likelihood - log_likelihood.max(axis=1, keepdims=True)
    level[human] = _discounted(log_likelihood, best_constant)[human] - best_constant
    merit = (level + HUMAN_SEPARATION_PRIOR * separation)[:, 1:]
    expected = HUMAN_RATIO * (given_noise * rates[:, 1:]).sum()
    human_merit = merit[human] - (np.log(rates[human, 1:] / expected) / HUMAN_SPREAD) ** 2 / 2
    # People err in every class, and overlap keeps to the similar ones.
    human_merit -= imitation[human] * overlap[human, 1:] ** 2 / profiles[human].evenness
    log_odds = human_merit.max() - (given_noise * merit).sum()
    weights[:, 1:] += log_expit(-log_odds)
    weights[human, 1:] = noisy + log_expit(log_odds) + log_softmax(human_merit)
    return log_softmax(weights)


def _discounted(log_likelihood: np.ndarray, plainer: float) -> np.ndarray:
    """Overlap can imitate a shape of noise, so a lead over a plainer one counts only slowly."""
    lead = (log_likelihood.max(axis=1, keepdims=True) - plainer).clip(min=0)
    return log_likelihood - lead + np.log1p(lead)


def _separation_gain(overlap: np.ndarray, count: int) -> np.ndarray:
    """How much farther apart the true classes are at each rate than with no noise."""
    separation = (overlap + OVERLAP_RESOLUTION / count**0.5) ** -0.5
    return separation - separation[:, :1]


def _smooth(values: np.ndarray) -> np.ndarray:
    return Akima1DInterpolator(np.arange(RATES), values, axis=1, method="makima")(_FINE)


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: list[float]) -> list[float]:
    order = values.argsort(axis=None)
    return values.flat[order[np.searchsorted(weights.flat[order].cumsum(), levels)]].tolist()
