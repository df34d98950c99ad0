"""The predictors that give evidence on class labels, each without the sample's own."""

from typing import NamedTuple

import torch

from noisyfilter.data.targets.classes import one_hot
from noisyfilter.embed.probe import Probe, Rows
from noisyfilter.embed.votes import NEIGHBOURS, vote_weights
from noisyfilter.methods.noise_model.discriminant import Discriminant
from noisyfilter.methods.noise_model.forest import MAX_CLASSES, Forest
from noisyfilter.methods.noise_model.near_copies import SPARE_NEIGHBOURS, without_copies
from noisyfilter.methods.noise_model.pockets import agreeing_lead
from noisyfilter.methods.outliers import NEIGHBOURS as REACH_NEIGHBOURS
from noisyfilter.runtime.devices import lookup, tiles
from noisyfilter.search import Space

# Only each sample's likeliest classes are kept, so memory does not follow the number of classes.
CANDIDATES = 10
FEW_CLASSES = 30
# Their places among the sources.
PROBE, DISCRIMINANT = 1, 2


class Mixed(NamedTuple):
    """Opinions with their sources mixed into ``support``; ``linear`` is the discriminant's."""

    candidates: torch.Tensor
    support: torch.Tensor
    linear: torch.Tensor
    place: torch.Tensor
    lead: torch.Tensor
    reach: torch.Tensor


class Opinions(NamedTuple):
    """On some rows.

    Attributes:
        sources: (rows, sources, candidates): the votes, the probe, the discriminant, and if
            there are any, the user's probabilities and the forest.
        place: If the label is no candidate, how many of the other classes are likelier.
        lead: How far the nearest neighbours share the label.
        reach: How far away they are.
    """

    candidates: torch.Tensor
    sources: torch.Tensor
    place: torch.Tensor
    lead: torch.Tensor
    reach: torch.Tensor

    def take(self, rows: Rows) -> Opinions:
        return Opinions(*(part[rows] for part in self))

    def mixed(self, weights: torch.Tensor) -> Mixed:
        support, linear = weights @ self.sources, self.sources[:, DISCRIMINANT]
        return Mixed(self.candidates, support, linear, self.place, self.lead, self.reach)


class Sources:
    def __init__(
        self,
        space: Space,
        labels: torch.Tensor,
        discriminant: Discriminant,
        pred_probs: torch.Tensor | None,
        landmarks: int,
    ) -> None:
        self.space, self.labels, self._pred_probs = space, labels, pred_probs
        self.discriminant, self.classes = discriminant, int(labels.max()) + 1
        self.alike = discriminant.neighbouring(min(self.classes, CANDIDATES))
        self._forest: Forest | None = None
        probe = Probe(space.features, self.classes, space.seed, landmarks, discriminant.margins)
        self._ridge, self._gain = probe.fit(one_hot(labels.cpu().numpy())), 1.0
        if self.classes > FEW_CLASSES:
            # Among many classes, least squares ranks well but stays near zero. Scaled so that its
            # best guess claims its true hit rate, it can stand beside the votes.
            checked = probe.order[-probe.width :]
            best = self._ridge.held_out(checked).max(dim=1)
            hits = (best.indices == labels[checked]).float().mean()
            self._gain = max(1.0, float(hits / best.values.mean().clamp(min=1e-3)))

    def grow_forest(self, order: torch.Tensor) -> None:
        """If the features are a table's own columns."""
        if self.space.tabular and self.classes <= MAX_CLASSES:
            self._forest = Forest(self.space.features, self.labels, order)

    def with_forest(self, opinions: Opinions, rows: torch.Tensor) -> Opinions:
        if self._forest is None:
            return opinions
        votes = self._forest.held_out(rows, opinions.candidates)
        return opinions._replace(sources=torch.cat([opinions.sources, votes[:, None]], dim=1))

    def on(self, rows: torch.Tensor | None = None) -> Opinions:
        """By default on all rows, whose near-copies have been merged."""
        space, labels = self.space, self.labels
        if rows is None:
            ids, distances = space.neighbours(NEIGHBOURS)
        else:
            found = space.neighbours_of(rows, NEIGHBOURS + SPARE_NEIGHBOURS)
            ids, distances = without_copies(found, labels, rows, NEIGHBOURS)
        parts = tiles(len(ids), 2 * self._ridge.probe.width + 3 * self.classes, ids.device, 256)
        opinions = [self._on(part if rows is None else rows[part], ids[part]) for part in parts]
        reach = distances[:, :REACH_NEIGHBOURS][:, -1]
        candidates, sources, place, lead = map(torch.cat, zip(*opinions, strict=True))
        rows = torch.arange(len(ids), device=ids.device) if rows is None else rows
        return self.with_forest(Opinions(candidates, sources, place, lead, reach), rows)

    def _on(self, rows: Rows, ids: torch.Tensor) -> tuple[torch.Tensor, ...]:
        probed = self._ridge.held_out(rows).mul_(self._gain).add_(self._ridge.mean)
        voters = lookup(self.labels, ids)
        votes = torch.zeros_like(probed).scatter_add_(
            1, voters, vote_weights(ids).expand(ids.shape)
        )
        dense = [votes, probed, *([] if self._pred_probs is None else [self._pred_probs[rows]])]
        candidates, place = self._shortlist(rows, sum(dense[1:], votes))
        sources = [source.gather(1, candidates) for source in dense]
        sources.insert(DISCRIMINANT, self.discriminant.held_out(rows, candidates))
        lead = agreeing_lead(self.labels[rows], voters)
        return candidates, torch.stack(sources, dim=1), place, lead

    def _shortlist(self, rows: Rows, support: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The candidates, and the label's place among the other classes. It uses up ``support``.

        Of all the sources, only the discriminant can order classes that are unlikely.
        """
        given = self.labels[rows, None]
        if self.classes <= CANDIDATES:
            return support.topk(self.classes).indices, torch.zeros_like(given[:, 0])
        logits = self.discriminant.logits(rows)
        best, nearest = logits.topk(CANDIDATES)
        # Its probabilities vanish after a few ranks, where its order is still worth having.
        ranks = torch.arange(1, CANDIDATES + 1, device=given.device)
        say = best.softmax(dim=1)[:, :1] / ranks
        candidates = support.scatter_add_(1, nearest, say).topk(CANDIDATES).indices
        logits.scatter_(1, candidates, torch.nan)  # They drop out of the comparison.
        return candidates, (logits > logits.gather(1, given)).count_nonzero(dim=1)
