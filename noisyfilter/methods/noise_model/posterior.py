"""The probability that each label is wrong, averaged over noise processes and rates."""

from typing import NamedTuple

import numpy as np
import torch

from noisyfilter.methods.noise_model.averaging import HIDDEN_ODDS, RatePosterior, Verdicts, weigh
from noisyfilter.methods.noise_model.evidence import FIT_ROWS, Evidence
from noisyfilter.methods.noise_model.fitting import Fit, fit
from noisyfilter.methods.noise_model.knowledge import UNREVIEWED
from noisyfilter.methods.noise_model.pockets import with_pockets
from noisyfilter.methods.noise_model.processes import Kind, noise_processes
from noisyfilter.runtime.devices import tiles

# Rates with less of the posterior than this are not worth a pass over all rows.
NEGLIGIBLE = 0.02
# Even the clearest label keeps these odds of a hidden error.
DOUBT_FLOOR = 0.005
# A new label that leans on the wrong one, and not on the features alone, must be this likely.
CERTAIN = 0.97


class LabelPosterior(NamedTuple):
    """``rival`` is the likeliest other class.

    By the features alone, it has the probability ``support``, and the given class ``agreement``.
    """

    score: torch.Tensor
    rival: torch.Tensor
    support: torch.Tensor
    agreement: torch.Tensor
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
    score, support, agreement, share_of_wrong, rival = (
        *doubt.new_zeros(4, count),
        evidence.labels.new_empty(count),
    )
    for rows in tiles(count, 64 * width, device):
        candidates, hidden = evidence.candidates[rows].T, 1 - 1 / (1 + odds * doubt[rows])
        belief, wrong = doubt.new_zeros(2, *candidates.shape)
        for each, part, rates in used:
            if len(rates):
                joint, share = each.joint(rates, rows), part[rates].sum(dim=1)
                visible = with_pockets(joint.score, evidence.lead[rows], each.rates[rates])
                score[rows] += share @ visible + ((1 - visible) * (part[rates] @ hidden)).sum(dim=0)
                belief += torch.tensordot(share, joint.belief[:, :width], 1)
                wrong += torch.tensordot(share, joint.wrong[:, :width], 1)
        is_given = candidates == evidence.labels[rows]
        agreement[rows] = (belief * is_given).sum(dim=0)
        best = wrong.masked_fill_(is_given, -1).argmax(0, keepdim=True)
        rival[rows], support[rows] = candidates.gather(0, best)[0], belief.gather(0, best)[0]
        share_of_wrong[rows] = wrong.gather(0, best)[0] / wrong.clamp(min=0).sum(dim=0).clamp(
            min=1e-30
        )
    # A fit that favours separation is too sure near boundaries, so the evidence has half the say.
    raw = (evidence.support * (evidence.candidates == rival[:, None])).sum(dim=1)
    rates = torch.stack([each.rates for each in fits])
    level = (weights.sum(dim=2) * rates).sum() / (evidence.classes - 1)
    raw = ((raw - level) / (1 - level * evidence.classes).clamp(min=0.02)).clamp(0, 1)
    # People err where the features do, so their labels are overruled only as far as the features
    # are right overall.
    human = sum(float(part.sum()) for each, part, _ in used if each.process.kind is Kind.HUMAN)
    reliability = torch.maximum(support, agreement).mean() ** human
    # Where errors go from one class to one other, the wrong label itself names the true class.
    support = (
        torch.where(score * share_of_wrong > CERTAIN, score, (support + raw) / 2) * reliability
    )
    return LabelPosterior(score.clamp_(0, 1), rival, support, agreement, posterior)
