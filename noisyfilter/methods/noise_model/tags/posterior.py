"""The probability that a sample's tags are wrong, and which of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch

from noisyfilter.embed.probe import Rows
from noisyfilter.methods.noise_model.contract import RELABEL_ABOVE, LabelPosterior
from noisyfilter.methods.noise_model.evidence import FIT_ROWS
from noisyfilter.methods.noise_model.knowledge import Knowledge
from noisyfilter.methods.noise_model.mixture import suspicion
from noisyfilter.methods.noise_model.tags.evidence import TagEvidence
from noisyfilter.methods.noise_model.tags.flips import flip_rates, logistic_weights
from noisyfilter.runtime.devices import take
from noisyfilter.runtime.isolation import shuffled_rows
from noisyfilter.search import Space

# People also put one tag in another's place, at these odds against the rarer of the single errors.
SWAP_ODDS = 1.0
# Entries with a smaller share of the blame are not kept.
LEAST_SHARE = 1e-3


class Blamed(NamedTuple):
    """Entries, each with its ``share`` of the blame among its sample's absent or present tags.

    The share has two columns: beside the sample's other tags, and by the features alone.
    """

    rows: torch.Tensor
    tags: torch.Tensor
    present: torch.Tensor
    share: torch.Tensor


@dataclass(frozen=True)
class TagMixture:
    """A set is right, lacks a tag, has one too many, both, or one in its rival's place.

    Rivals seldom go together, so each explains the other's absence. Only the features can tell
    that they were swapped.

    Attributes:
        ratios: (3, samples): the likelihood ratios of a missing tag, an extra one and a rival.
        counts: (rates, 2): how many missing and extra tags an average sample has.
    """

    ratios: torch.Tensor
    counts: torch.Tensor
    log_likelihood: torch.Tensor

    def columns(self, rates: Rows, rows: Rows) -> torch.Tensor:
        odds, ratios = self.counts[rates].expm1()[..., None], self.ratios[:, rows]
        swap = SWAP_ODDS * odds.amin(dim=1, keepdim=True)
        both = (odds.prod(dim=1, keepdim=True) + swap) * ratios[:2].prod(dim=0)
        joint = torch.cat([torch.ones_like(both), odds * ratios[:2], both, swap * ratios[2]], dim=1)
        return joint / joint.sum(dim=1, keepdim=True)


def tag_posterior(
    space: Space, labels: torch.Tensor, knowledge: Knowledge, landmarks: int
) -> LabelPosterior:
    given = knowledge.values[labels.cpu().numpy()]
    sizes = given.sum(axis=0)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    sample = shuffled_rows(len(labels), space.seed, space.device)[:FIT_ROWS]
    evidence = TagEvidence(space, given[:, order].astype(np.float32), sample, landmarks)
    flips = flip_rates(evidence.fitted, len(sample), evidence.explained)
    weights = [
        logistic_weights(found, len(sample), flips.likeliest)
        for found in (evidence.fitted, evidence.fitted.blind)
    ]
    ratios, (rows, tags, present, share) = _likelihood_ratios(evidence, *weights)
    mixtures = [TagMixture(ratios, *process) for process in zip(*flips, strict=True)]
    agreement, explained = 1 / (1 + ratios[:2].mean(dim=0)), evidence.explained
    score, kinds, rates = suspicion(mixtures, agreement, explained, sample, labels, knowledge)

    blame = share[:, 0] * (kinds[:2] + kinds[2])[present.long(), rows]
    blame += share[:, 1] * kinds[3, rows]
    chance = blame * score[rows]
    is_sure = chance > RELABEL_ABOVE
    # A sample is mended only if that leaves it in too little doubt to mask.
    left = torch.zeros_like(score).index_add_(0, rows, chance * ~is_sure)
    sure = (torch.bincount(rows[is_sure], minlength=len(score)) > 0) & (
        left < 2 * (1 - RELABEL_ABOVE)
    )
    worst = torch.zeros_like(score).scatter_reduce_(0, rows, blame, "amax")
    toggled = torch.where(sure[rows], is_sure, blame >= worst[rows].clamp(max=0.5))

    def matrix(values: torch.Tensor) -> Any:
        places = rows.cpu().numpy(), order[tags.cpu().numpy()]
        return scipy.sparse.csr_array((values.cpu().numpy(), places), given.shape)

    rival = given != matrix(toggled)
    return LabelPosterior(score, rival, sure, agreement, rates, explained > 0, blame=matrix(blame))


def _likelihood_ratios(
    evidence: TagEvidence, weights: torch.Tensor, blind_weights: torch.Tensor
) -> tuple[torch.Tensor, Blamed]:
    ratios, blamed = [], []
    for rows in evidence.tiles(evidence.count):
        found, size = evidence.entries(rows), rows.stop - rows.start
        # Rivals compete for one place, so their odds are the ratio of their probabilities.
        as_rival = torch.nn.functional.logsigmoid(found.blind.terms @ blind_weights)
        log_odds = torch.stack([found.terms @ weights, as_rival], dim=1)
        against = torch.where(found.present[:, None], -log_odds, log_odds).clamp(-15, 15).exp()
        slots = found.places + size * found.present
        sums = against.new_zeros(2 * size, 2).index_add_(0, slots, against)
        count = torch.bincount(found.places[found.present], minlength=size)
        # Had the true set one tag more, any of them might have been lost; and likewise for less.
        single, blind = sums.T.view(2, 2, size) / (torch.stack([count, evidence.tags - count]) + 1)
        ratios.append(torch.vstack([single, blind.prod(dim=0)]))
        share = against / take(sums, slots)
        kept = share.amax(dim=1) > LEAST_SHARE
        columns = found.places + rows.start, found.tags, found.present, share
        blamed.append([column[kept] for column in columns])
    return torch.cat(ratios, dim=1), Blamed(*map(torch.cat, zip(*blamed, strict=True)))
