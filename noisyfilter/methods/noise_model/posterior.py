"""The probability that each class label is wrong, averaged over noise processes and rates."""

from functools import partial
from typing import NamedTuple

import torch

from noisyfilter.methods.noise_model.averaging import (
    RatePosterior,
    Verdicts,
    doubt_of,
    weigh,
    with_hidden,
)
from noisyfilter.methods.noise_model.contract import RELABEL_ABOVE, LabelPosterior
from noisyfilter.methods.noise_model.evidence import Evidence, gather_evidence
from noisyfilter.methods.noise_model.fitting import Fit, fit
from noisyfilter.methods.noise_model.knowledge import Knowledge
from noisyfilter.methods.noise_model.pockets import with_pockets
from noisyfilter.methods.noise_model.processes import Kind, noise_processes
from noisyfilter.methods.signal import beats_chance
from noisyfilter.runtime.devices import tiles
from noisyfilter.runtime.threads import map_on
from noisyfilter.search import Space

# A new label that leans on the wrong one, and not on the features alone, must be this likely.
CERTAIN = 0.97

# A fit, the rates of it that count, and their weights.
type Used = list[tuple[Fit, torch.Tensor, torch.Tensor]]


class Averages(NamedTuple):
    """By the features alone, ``rival`` has the probability ``support``, and the given class
    ``agreement``. If the label is wrong, the rival is right with the probability ``share``.
    """

    score: torch.Tensor
    rival: torch.Tensor
    support: torch.Tensor
    agreement: torch.Tensor
    share: torch.Tensor


def class_posterior(
    space: Space, labels: torch.Tensor, knowledge: Knowledge, landmarks: int
) -> LabelPosterior:
    evidence = gather_evidence(space, labels, knowledge.pred_probs, landmarks)
    first, *others = noise_processes(evidence, knowledge.verified)
    fits = [uniform := fit(first), *(fit(process, uniform) for process in others)]
    parts = tiles(len(labels), 16 * len(evidence.column_sizes), space.device)
    doubt = doubt_of(
        torch.cat([uniform.joint(slice(1), rows).right[0].sum(dim=0) for rows in parts])
    )
    rates = _rates(fits, doubt, knowledge)
    leading = zip(fits, rates.leading(space.device), strict=True)
    used = [(each, chosen, weights) for each, (chosen, weights) in leading if len(chosen)]
    parts = tiles(len(labels), 64 * len(evidence.column_sizes), space.device)
    found = map_on(space.device, partial(_averaged, used, doubt), parts)
    averages = Averages(*map(torch.cat, zip(*found, strict=True)))
    sure = (_certainty(averages, evidence, used) > RELABEL_ABOVE) & ~evidence.remote
    score, rival, _, agreement, _ = averages
    has_signal = beats_chance(evidence.predicted, labels)
    return LabelPosterior(score, rival, sure, agreement, rates, has_signal, evidence.predicted)


def _rates(fits: list[Fit], doubt: torch.Tensor, knowledge: Knowledge) -> RatePosterior:
    evidence, verdicts = fits[0].process.evidence, None
    reviewed, wrong = knowledge.verdicts(evidence.labels)
    if len(reviewed):
        scores = torch.stack([each.joint(slice(None), reviewed).score for each in fits])
        verdicts = Verdicts(*(part.cpu().numpy() for part in (scores, doubt[reviewed], wrong)))
    profiles = [each.profile for each in fits]
    return weigh(profiles, doubt[evidence.sample].cpu().numpy(), knowledge.noise_rate, verdicts)


def _averaged(used: Used, doubt: torch.Tensor, rows: slice) -> Averages:
    evidence = used[0][0].process.evidence
    candidates, score = evidence.candidates[rows].T, torch.zeros_like(doubt[rows])
    belief, wrong = doubt.new_zeros(2, *candidates.shape)
    for each, rates, weights in used:
        joint, share = each.joint(rates, rows), weights.sum(dim=1)
        visible = with_pockets(joint.score, evidence.lead[rows], each.rates[rates])
        score += with_hidden(visible, weights, doubt[rows])
        belief += torch.tensordot(share, joint.belief[:, : len(candidates)], 1)
        wrong += torch.tensordot(share, joint.wrong[:, : len(candidates)], 1)
    is_given = candidates == evidence.labels[rows]
    best = wrong.masked_fill_(is_given, -1).max(dim=0, keepdim=True)
    rival, support = (part.gather(0, best.indices)[0] for part in (candidates, belief))
    share = best.values[0] / wrong.clamp(min=0).sum(dim=0).clamp(min=1e-30)
    return Averages(score.clamp_(0, 1), rival, support, (belief * is_given).sum(dim=0), share)


def _certainty(averages: Averages, evidence: Evidence, used: Used) -> torch.Tensor:
    """The chance that each sample's rival is its true class."""
    score, rival, support, agreement, share = averages
    # A fit that favours separation is too sure near boundaries, so the evidence has half the say.
    raw = (evidence.support * (evidence.candidates == rival[:, None])).sum(dim=1)
    rate = sum(float(weights.sum(dim=1) @ each.rates[rates]) for each, rates, weights in used)
    level = rate / (evidence.classes - 1)
    raw = ((raw - level) / max(1 - level * evidence.classes, 0.02)).clamp(0, 1)
    # People err where the features do, so their labels are overruled only as far as the features
    # are right overall.
    human = sum(float(part.sum()) for each, _, part in used if each.process.kind is Kind.HUMAN)
    reliability = torch.maximum(support, agreement).mean() ** human
    # Where errors go from one class to one other, the wrong label itself names the true class.
    return torch.where(score * share > CERTAIN, score, (support + raw) / 2) * reliability
