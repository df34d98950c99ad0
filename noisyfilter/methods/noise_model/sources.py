"""The predictors that give evidence on class labels, each without the sample's own."""

from typing import NamedTuple

import torch

from noisyfilter.data.targets.classes import one_hot
from noisyfilter.embed.probe import Probe, Rows
from noisyfilter.embed.votes import NEIGHBOURS, vote_weights
from noisyfilter.methods.noise_model.discriminant import Discriminant
from noisyfilter.methods.noise_model.near_copies import SPARE_NEIGHBOURS, without_copies
from noisyfilter.methods.noise_model.pockets import agreeing_lead
from noisyfilter.methods.outliers import NEIGHBOURS as REACH_NEIGHBOURS
from noisyfilter.runtime.devices import tiles
from noisyfilter.search import Space

# Only each sample's likeliest classes are kept, so memory does not follow the number of classes.
CANDIDATES = 10
FEW_CLASSES = 30


class Opinions(NamedTuple):
    """On some rows.

    Attributes:
        sources: (rows, sources, candidates): the votes, the probe, the discriminant, and the
            user's probabilities if there are any.
        lead: How far the nearest neighbours share the label.
        reach: How far away they are.
    """

    candidates: torch.Tensor
    sources: torch.Tensor
    lead: torch.Tensor
    reach: torch.Tensor


class Sources:
    def __init__(
        self,
        space: Space,
        labels: torch.Tensor,
        discriminant: Discriminant,
        pred_probs: torch.Tensor | None,
        landmarks: int,
    ) -> None:
        self._space, self._labels, self._pred_probs = space, labels, pred_probs
        self._discriminant, self._classes = discriminant, int(labels.max()) + 1
        probe = Probe(space.features, self._classes, space.seed, landmarks)
        self._ridge, self._gain = probe.fit(one_hot(labels.cpu().numpy())), 1.0
        if self._classes > FEW_CLASSES:
            # Among many classes, least squares ranks well but stays near zero. Scaled so that its
            # best guess claims its true hit rate, it can stand beside the votes.
            checked = probe.fitted[-probe.width :]  # The first ones are the landmarks.
            best = self._ridge.held_out(checked).max(dim=1)
            hits = (best.indices == labels[checked]).float().mean()
            self._gain = max(1.0, float(hits / best.values.mean().clamp(min=1e-3)))

    def on(self, rows: torch.Tensor | None = None) -> Opinions:
        """By default on all rows, whose near-copies have been merged."""
        space, labels = self._space, self._labels
        if rows is None:
            ids, distances = space.neighbours(NEIGHBOURS)
        else:
            found = space.neighbours_of(rows, NEIGHBOURS + SPARE_NEIGHBOURS)
            ids, distances = without_copies(found, labels, rows, NEIGHBOURS)
        parts = tiles(len(ids), 2 * self._ridge.probe.width + 3 * self._classes, ids.device, 256)
        opinions = [self._on(part if rows is None else rows[part], ids[part]) for part in parts]
        reach = distances[:, :REACH_NEIGHBOURS][:, -1]
        candidates, sources, lead = map(torch.cat, zip(*opinions, strict=True))
        return Opinions(candidates, sources, lead, reach)

    def _on(self, rows: Rows, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        probed = self._ridge.held_out(rows).mul_(self._gain).add_(self._ridge.mean)
        voters = self._labels[ids]
        votes = torch.zeros_like(probed).scatter_add_(
            1, voters, vote_weights(ids).expand(ids.shape)
        )
        dense = [votes, probed, *([] if self._pred_probs is None else [self._pred_probs[rows]])]
        candidates = sum(dense[1:], votes).topk(min(self._classes, CANDIDATES)).indices
        sources = [source.gather(1, candidates) for source in dense]
        sources.insert(2, self._discriminant.held_out(rows, candidates))
        return candidates, torch.stack(sources, dim=1), agreeing_lead(self._labels[rows], voters)
