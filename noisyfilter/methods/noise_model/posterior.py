"""The probability that each label is wrong, averaged over noise processes and rates."""

from typing import NamedTuple

import numpy as np
import torch

from noisyfilter.devices import tiles
from noisyfilter.methods.noise_model.averaging import HIDDEN_ODDS, RatePosterior, Verdicts, weigh
from noisyfilter.methods.noise_model.evidence import FIT_ROWS, Evidence
from noisyfilter.methods.noise_model.fitting import Fit, fit
from noisyfilter.methods.noise_model.knowledge import UNREVIEWED
from noisyfilter.methods.noise_model.processes import noise_processes

# Rates with less of the posterior than this are not worth a pass over all rows.
NEGLIGIBLE = 0.02
# Even the clearest label keeps these odds of a hidden error.
DOUBT_FLOOR = 0.005


class LabelPosterior(NamedTuple):
    """``rival`` is the likeliest other class, and ``support`` its probability by features alone."""

    score: torch.Tensor
    rival: torch.Tensor
    support: torch.Tensor
    rates: RatePosterior


def label_posterior(
    evidence: Evidence, verified: torch.Tensor, known_rate: float | None
) -> LabelPosterior:
    first, *others = noise_processes(evidence, verified)
    fits = [uniform := fit(first), *(fit(process, uniform) for process in others)]
    doubt = _doubt(fits[0])
    verdicts = None
    if len(reviewed := (verified != UNREVIEWED).nonzero()[:FIT_ROWS, 0]):
        scores = torch.stack([each.joint(slice(None), reviewed).score for each in fits])
        wrong = (verified != evidence.labels)[reviewed]
        verdicts = Verdicts(*(part.cpu().numpy() for part in (scores, doubt[reviewed], wrong)))
    profiles = [each.profile for each in fits]
    return _averaged(
        fits, weigh(profiles, doubt[evidence.sample].cpu().numpy(), known_rate, verdicts), doubt
    )


def _doubt(uniform: Fit) -> torch.Tensor:
    """The root of each label's odds of being contradicted, were there no noise."""
    evidence, parts = uniform.process.evidence, []
    for rows in tiles(
        len(evidence.labels), 16 * evidence.candidates.shape[1], uniform.rates.device
    ):
        parts.append(uniform.joint(slice(1), rows).right[0].sum(dim=0))
    agreement = torch.cat(parts).clamp(1e-6, 1)
    return (1 / agreement - 1 + DOUBT_FLOOR).sqrt()


def _averaged(fits: list[Fit], posterior: RatePosterior, doubt: torch.Tensor) -> LabelPosterior:
    evidence = fits[0].process.evidence
    (count, width), device = evidence.candidates.shape, doubt.device
    shares = posterior.weights.sum(axis=2)
    weights = posterior.weights * (shares >= min(NEGLIGIBLE, shares.max()))[:, :, None]
    weights = torch.from_numpy((weights / weights.sum()).astype(np.float32)).to(device)
    used = [
        (each, part, part.sum(dim=1).nonzero()[:, 0])
        for each, part in zip(fits, weights, strict=True)
    ]
    odds = doubt.new_tensor(HIDDEN_ODDS)[:, None]
    score, support, rival = *doubt.new_zeros(2, count), evidence.labels.new_empty(count)
    for rows in tiles(count, 64 * width, device):
        candidates, hidden = evidence.candidates[rows].T, 1 - 1 / (1 + odds * doubt[rows])
        belief, wrong = doubt.new_zeros(2, *candidates.shape)
        for each, part, rates in used:
            if len(rates):
                joint, share = each.joint(rates, rows), part[rates].sum(dim=1)
                visible = joint.score
                score[rows] += share @ visible + ((1 - visible) * (part[rates] @ hidden)).sum(dim=0)
                belief += torch.tensordot(share, joint.belief[:, :width], 1)
                wrong += torch.tensordot(share, joint.wrong[:, :width], 1)
        best = wrong.masked_fill_(candidates == evidence.labels[rows], -1).argmax(0, keepdim=True)
        rival[rows], support[rows] = candidates.gather(0, best)[0], belief.gather(0, best)[0]
    return LabelPosterior(score.clamp_(0, 1), rival, support, posterior)
