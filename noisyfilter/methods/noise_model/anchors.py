"""Measuring the noise on clear samples, where a label that disagrees is most likely wrong."""

import torch

from noisyfilter.methods.noise_model.posterior import Belief, label_odds, spread_rows
from noisyfilter.methods.noise_model.transitions import Transitions, estimate_transitions

# Shares of each predicted class, clearest first.
CLEAREST, CLEAR, EASY, NOT_HARD = 0.2, 0.3, 0.5, 0.7
NEARLY_AS_CLEAR, CERTAIN = 0.85, 0.99
# The odds of a wrong label grow by up to exp(slope) from the clearest sample to the hardest.
SLOPES = torch.linspace(0, 2.5, 11, dtype=torch.float32)
LEVELS = torch.linspace(-1.5, 0.5, 21, dtype=torch.float32)
# The gain in log likelihood at which a slope is believed: p < 0.005, one-sided.
SIGNIFICANT_GAIN = 3.5
# If a typical class's clearest samples disagree less than this, relative to all samples, what
# grows is the features' own error.
MIN_CLEAR_SHARE = 0.13


def rough_noise(belief: Belief, labels: torch.Tensor, prior: torch.Tensor) -> Transitions:
    """Takes the prediction for the truth, on the clear samples of each class."""
    clear = belief.hardness < CLEAR
    # Where classes are far apart nearly all samples are as clear, and a few errors all count.
    bar = torch.full_like(prior, torch.inf)
    bar.scatter_reduce_(0, belief.predicted[clear], belief.margin[clear], "amin")
    clear |= belief.margin >= NEARLY_AS_CLEAR * bar[belief.predicted]
    weights = torch.ones_like(belief.hardness[clear])
    return estimate_transitions(belief.predicted[clear], labels[clear], weights, prior)


def refined_noise(belief: Belief, labels: torch.Tensor, noise: Transitions) -> Transitions:
    """Uses more samples, each weighted by the posterior of its true class."""
    easy = (belief.hardness < EASY) | (belief.probabilities.amax(dim=1) > CERTAIN)
    candidates, given = belief.candidates[easy], labels[easy]
    joint = belief.probabilities[easy] * sum(label_odds(candidates, given, noise))
    weights = (joint / joint.sum(dim=1, keepdim=True))[:, : candidates.shape[1]]
    likely = weights > 0.02
    given = given[:, None].expand_as(candidates)
    return estimate_transitions(candidates[likely], given[likely], weights[likely], noise.prior)


def noise_growth(belief: Belief, labels: torch.Tensor, noise: Transitions) -> torch.Tensor:
    """A factor on each sample's odds of a wrong label. People err more on hard samples.

    It is the same for all samples unless the labels show such growth.
    """
    hardness, rate = belief.hardness, noise.rate[belief.predicted]
    centred = hardness - EASY / 2
    easy = (hardness < EASY).nonzero()[:, 0]
    right, wrong = label_odds(belief.candidates[easy], labels[easy], noise)
    right, wrong = ((belief.probabilities[easy] * odds).sum(dim=1) for odds in (right, wrong))
    fits = _log_likelihoods(right, wrong, rate[easy], centred[easy])
    if fits.max() - fits[0].max() < SIGNIFICANT_GAIN:
        return torch.ones_like(hardness)

    agrees = belief.predicted == labels
    clearest = hardness < CLEAREST
    classes = belief.predicted[clearest]
    errors = torch.bincount(classes, (~agrees[clearest]).float()) / torch.bincount(classes)
    if errors[classes].median() < MIN_CLEAR_SHARE * (~agrees).float().mean():
        slope, level = _best(fits)
        return torch.full_like(hardness, level - slope * EASY / 2).exp().clamp(max=1)

    # The belief was fitted to these labels, so it has taken part of the growth for doubt of its
    # own. Now that growth is established, all disagreement short of the hard samples counts.
    rows = hardness < NOT_HARD
    right, wrong = (agrees * (1 - rate))[rows], (~agrees * rate)[rows]
    slope, level = _best(_log_likelihoods(right, wrong, rate[rows], centred[rows]))
    return (level + slope * centred).exp()


def _log_likelihoods(
    right: torch.Tensor, wrong: torch.Tensor, rate: torch.Tensor, hardness: torch.Tensor
) -> torch.Tensor:
    """One for each slope and level."""
    some = spread_rows(len(right), right.device)
    right, wrong, rate, hardness = right[some], wrong[some], rate[some], hardness[some]
    fits = []
    for slope in SLOPES.tolist():
        growth = LEVELS.to(rate.device).exp()[:, None] * (slope * hardness).exp()
        likelihood = torch.addcmul(right, growth, wrong) / torch.addcmul(1 - rate, growth, rate)
        fits.append(likelihood.clamp_(min=1e-30).log_().sum(dim=1))
    return torch.stack(fits)


def _best(fits: torch.Tensor) -> tuple[float, float]:
    slope, level = divmod(int(fits.argmax()), len(LEVELS))
    return float(SLOPES[slope]), float(LEVELS[level])
