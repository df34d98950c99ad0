"""The probability that a sample's numbers are wrong."""

import torch

from noisyfilter.methods.noise_model.contract import LabelPosterior
from noisyfilter.methods.noise_model.evidence import FIT_ROWS
from noisyfilter.methods.noise_model.knowledge import Knowledge
from noisyfilter.methods.noise_model.mixture import suspicion
from noisyfilter.methods.noise_model.numbers.densities import Residuals, number_mixtures
from noisyfilter.methods.noise_model.numbers.evidence import NumberEvidence, gather_evidence
from noisyfilter.methods.signal import explains_variance
from noisyfilter.runtime.isolation import shuffled_rows
from noisyfilter.search import Space

# The shape of a usual residual.
USUAL = 4.0, 1.0


def number_posterior(
    space: Space, labels: torch.Tensor, knowledge: Knowledge, landmarks: int
) -> LabelPosterior:
    values = torch.from_numpy(knowledge.values)[labels.cpu()]
    order = shuffled_rows(len(labels), space.seed, space.device)
    evidence, sample = gather_evidence(space, values, order), order[:FIT_ROWS]
    given = evidence.scales.forward(values).to(space.device)
    residuals = Residuals.of(evidence, given, sample)
    explained = explains_variance(_ranks(evidence.predicted[sample]), _ranks(given[sample]))
    # Where the features explain little, the mere shape of the targets' distribution would pass
    # for noise. So the likelihood counts only as far as they do.
    mixtures = number_mixtures(residuals, sample, explained**0.5)
    ratios = residuals.ratios(slice(None), USUAL)[1].logsumexp(dim=0)
    agreement = (-ratios.amax(dim=1)).sigmoid()
    score, _, rates = suspicion(mixtures, agreement, explained, sample, labels, knowledge)
    # Of several numbers, only those that look wrong get a suggestion.
    blamed = ratios >= ratios.amax(dim=1, keepdim=True).clamp(max=3)
    rival = torch.where(blamed.cpu(), _suggestions(evidence, values), values)
    # A prediction never takes a measurement's place.
    sure = torch.zeros_like(labels, dtype=torch.bool)
    return LabelPosterior(score, rival.numpy(), sure, agreement, rates, explained > 0)


def _suggestions(evidence: NumberEvidence, values: torch.Tensor) -> torch.Tensor:
    """The predictions in the user's units, without digits that mean nothing."""
    centre, spread = evidence.predicted.cpu(), evidence.spread.cpu()
    # A wild feature may lead a prediction anywhere.
    predicted = evidence.scales.backward(centre).clamp(*values.aminmax(dim=0))
    step = (
        evidence.scales.backward(centre + spread) - evidence.scales.backward(centre)
    ).nan_to_num(1.0)
    digits = 1 - step.amin(dim=0).clamp(min=1e-290).log10().floor()
    digits = torch.where((values == values.round()).all(dim=0), digits.clamp(max=0), digits)
    columns = zip(predicted.T, digits.tolist(), strict=True)
    return torch.stack([column.round(decimals=int(count)) for column, count in columns], dim=1)


def _ranks(values: torch.Tensor) -> torch.Tensor:
    """Centred, and equal for equal values."""
    columns = values.T.contiguous()
    ranks = torch.searchsorted(columns.sort().values, columns).T / len(values)
    return ranks - ranks.mean(dim=0)
