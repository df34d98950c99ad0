"""Telling whether features say anything about the labels at all."""

import torch

# Standard errors above chance. Neighbouring predictions are not independent, hence the margin.
SIGNIFICANCE = 4.0
NO_SIGNAL = "Left the labels alone: these features predict them no better than chance."
UNCERTAIN = (
    "The labels overlap in these features, so the noise rate is uncertain. Verdicts on about 100 "
    "random samples would narrow it (review=), and so would a known rate: "
    "NoiseModel(noise_rate=), or for scan, --noise-rate."
)


def beats_chance(predicted: torch.Tensor, labels: torch.Tensor) -> bool:
    """Whether held-out predictions agree with the labels more than luck allows."""
    classes = int(max(predicted.max(), labels.max())) + 1
    given, guessed = (torch.bincount(c, minlength=classes) / len(c) for c in (labels, predicted))
    luck = float(given @ guessed)
    # The variance of Cohen's kappa when the two are independent, before scaling.
    variance = (luck + luck**2 - float((given * guessed * (given + guessed)).sum())) / len(labels)
    lead = float((predicted == labels).float().mean()) - luck
    return lead > 1e-6 and lead**2 > SIGNIFICANCE**2 * variance


def explains_variance(predicted: torch.Tensor, actual: torch.Tensor) -> float:
    """The squared correlation of centred, held-out predictions, or 0 if luck could give it."""
    products = (predicted * actual).sum(dim=1)
    if products.sum() <= SIGNIFICANCE * products.square().sum().sqrt():
        return 0.0
    return float(products.sum().square() / (predicted.square().sum() * actual.square().sum()))
