"""When to hold back. Weak features and clean labels can look like strong ones and heavy noise."""

import torch

from noisyfilter.methods.noise_model.anchors import CLEAREST
from noisyfilter.methods.noise_model.posterior import Belief
from noisyfilter.methods.signal import chance

# Clean labels on weak features show up to about this rate of seemingly impossible labels.
IMPLAUSIBLE_ALLOWANCE = 0.03


def confidence(belief: Belief, classes: int) -> float:
    """The belief's estimate of its own accuracy on true classes, where chance is 0."""
    luck = chance(belief.predicted, belief.predicted, classes)
    return (float(belief.probabilities.amax(dim=1).mean()) - luck) / max(1 - luck, 1e-6)


def _flatness(belief: Belief, labels: torch.Tensor, classes: int) -> float:
    """Agreement with the labels on all samples, over that on the clearest.

    Noise lowers both alike. Overlap between classes lowers only the first.
    """

    def kappa(rows: torch.Tensor | slice) -> float:
        luck = chance(belief.predicted[rows], labels, classes)
        return (float((belief.predicted == labels)[rows].float().mean()) - luck) / (1 - luck)

    return min(kappa(slice(None)) / max(kappa(belief.hardness < CLEAREST), 1e-6), 1.0)


def separation(belief: Belief, labels: torch.Tensor, classes: int) -> float:
    """How well the features separate the true classes, from 0 (chance) to 1."""
    return (_flatness(belief, labels, classes) + confidence(belief, classes)) / 2


def undeniable_rate(belief: Belief, labels: torch.Tensor, classes: int) -> float:
    """A lower bound on uniform noise, from clear samples that carry their least likely labels.

    Overlap sends a sample to a similar class, so it cannot explain these.
    """
    clearest = belief.hardness < CLEAREST
    candidates = belief.candidates[clearest]
    width = candidates.shape[1]
    plausible = width if classes > width else classes - max(1, classes // 3)
    likeliest = candidates.gather(1, belief.logits[clearest, :width].topk(plausible).indices)
    count = float((likeliest != labels[clearest, None]).all(dim=1).sum())
    share = (count - 2 * count**0.5) / len(candidates)
    return max(share * (classes - 1) / (classes - plausible) - IMPLAUSIBLE_ALLOWANCE, 0.0)


def territories(
    predicted: torch.Tensor, labels: torch.Tensor, classes: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """A class's region is the samples predicted into it.

    Returns whether each class's label clearly leads in its region, and whether each sample's
    label rivals that of the region it lies in.
    """
    keys = predicted * classes + labels
    pairs, which, counts = keys.unique(return_inverse=True, return_counts=True)
    region, is_own = pairs // classes, pairs // classes == pairs % classes
    own = counts.new_zeros(classes).scatter_add(0, region, counts * is_own)
    rivals = ~is_own & (own[region] - counts <= (own[region] + counts).sqrt() / 2)
    has_rival = torch.bincount(region[rivals], minlength=classes) > 0
    return (own > 1) & ~has_rival, rivals[which]
