"""Tags and numbers as a mixture of right targets and a few kinds of error.

Tensors are (rates, columns, samples), with a column for a right target and one for each kind.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch

from noisyfilter.embed.probe import Rows
from noisyfilter.methods.noise_model.averaging import (
    RatePosterior,
    Verdicts,
    doubt_of,
    weigh,
    with_hidden,
)
from noisyfilter.methods.noise_model.fitting import RATES, Profile, rate_grid
from noisyfilter.methods.noise_model.knowledge import Knowledge
from noisyfilter.methods.noise_model.processes import BACKGROUND_RATE, Kind
from noisyfilter.runtime.devices import tiles

MAX_RATE = 0.8


class Mixture(Protocol):
    """One noise process, fitted at each of ``mixture_rates``, with its prior in the likelihood."""

    @property
    def log_likelihood(self) -> torch.Tensor: ...

    def columns(self, rates: Rows, rows: Rows) -> torch.Tensor:
        """The posterior over the columns."""


class Suspicion(NamedTuple):
    """``kinds`` is (kinds, samples): the chance of each kind of error, given that there is one."""

    score: torch.Tensor
    kinds: torch.Tensor
    rates: RatePosterior


def mixture_rates(device: torch.device) -> torch.Tensor:
    return (rate_grid(device) * MAX_RATE).clamp(min=BACKGROUND_RATE)


def suspicion(
    mixtures: Sequence[Mixture],
    agreement: torch.Tensor,
    explained: float,
    sample: torch.Tensor,
    labels: torch.Tensor,
    knowledge: Knowledge,
) -> Suspicion:
    """Averaged over the mixtures and rates.

    ``explained`` is the share of the targets' variance that the evidence explains.
    """
    mixtures = sorted(mixtures, key=lambda each: -float(each.log_likelihood.max()))

    def scores(rows: torch.Tensor) -> torch.Tensor:
        return torch.stack([1 - each.columns(slice(None), rows)[:, 0] for each in mixtures]).cpu()

    doubt, overlap = doubt_of(agreement), torch.full((RATES,), 1 - explained)
    profiles: list[Profile] = []
    for each, score in zip(mixtures, scores(sample), strict=True):
        parts = each.log_likelihood.cpu(), score.mean(dim=1), overlap, score
        profiles.append(Profile(Kind.UNIFORM, 1.0, *(part.numpy() for part in parts)))
    (reviewed, wrong), verdicts = knowledge.verdicts(labels), None
    if len(reviewed):
        verdicts = Verdicts(*(p.cpu().numpy() for p in (scores(reviewed), doubt[reviewed], wrong)))
    rates = weigh(profiles, doubt[sample].cpu().numpy(), knowledge.noise_rate, verdicts)

    score, kinds = torch.zeros_like(doubt), []
    leading = list(zip(mixtures, rates.leading(doubt.device), strict=True))
    for rows in tiles(len(doubt), 256, doubt.device):
        shares = []
        for each, (used, weights) in leading:
            if len(used):
                columns = each.columns(used, rows)
                score[rows] += with_hidden(1 - columns[:, 0], weights, doubt[rows])
                shares.append(torch.tensordot(weights.sum(dim=1), columns[:, 1:], 1))
        kinds.append(torch.stack(shares).sum(dim=0).clamp(min=1e-30))
    joined = torch.cat(kinds, dim=1)
    return Suspicion(score.clamp_(0, 1), joined / joined.sum(dim=0), rates)
