"""What the other samples, and a sample's other tags, say about each of its entries."""

from typing import Any, NamedTuple

import torch

from noisyfilter.embed.probe import Probe, Rows, entries
from noisyfilter.methods.noise_model.processes import SUPPORT_FLOOR
from noisyfilter.methods.signal import explains_variance
from noisyfilter.runtime.devices import dots, tiles
from noisyfilter.search import Space

# Beside a sample's own tags, its likeliest absent ones are weighed. In a fit, a few more, drawn
# at random, stand for all the rest.
CANDIDATES, DRAWN = 10, 2
# The commonest tags, which predict each other.
CONTEXT_TAGS = 512
# The terms that come first use none of the sample's tags.
BLIND_TERMS = 6


class Entries(NamedTuple):
    """Pairs of a place among some rows and a tag. Each stands for ``weight`` entries.

    The log odds that the tag belongs are a sum of ``terms``, of which none uses the entry itself.
    """

    places: torch.Tensor
    tags: torch.Tensor
    present: torch.Tensor
    weight: torch.Tensor
    terms: torch.Tensor

    @property
    def blind(self) -> Entries:
        """With no word from the sample's other tags."""
        return self._replace(terms=self.terms[:, :BLIND_TERMS])


class TagEvidence:
    """``given`` is a sparse (samples, tags) matrix, with the commonest tags first.

    Attributes:
        fitted: The entries of the ``sample``.
        explained: The share of the tags' variance that the probe explains.
    """

    def __init__(self, space: Space, given: Any, sample: torch.Tensor, landmarks: int) -> None:
        self._given, self._device, (self.count, self.tags) = given, space.device, given.shape
        self._ridge = Probe(space.features, 1, space.seed, landmarks).fit(given)
        self._sizes = torch.from_numpy(given.sum(axis=0)).to(self._ridge.mean)
        self._in_sample = self._sizes.new_zeros(self.count).index_fill_(0, sample, 1)
        parts = [sample[tile] for tile in self.tiles(len(sample))]
        common = [[part[:, :CONTEXT_TAGS].float() for part in self.read(rows)] for rows in parts]
        actual, predicted = map(torch.cat, zip(*common, strict=True))
        self.explained = explains_variance(*(p - p.mean(dim=0) for p in (predicted, actual)))
        residuals = _residuals(actual, predicted)
        gram = (residuals.T @ residuals).cpu().double()
        gram += torch.eye(len(gram)) * (10 + gram.diagonal().mean() / 2)
        self._precision = gram.inverse().to(residuals)
        found = [self.entries(rows, DRAWN) for rows in parts]
        self.fitted = Entries(*map(torch.cat, zip(*found, strict=True)))

    def tiles(self, count: int) -> list[slice]:
        return tiles(count, self._ridge.probe.width + 2 * self.tags, self._device, at_least=256)

    def read(self, rows: Rows) -> tuple[torch.Tensor, torch.Tensor]:
        """Two (rows, tags) matrices: the given tags, and the probe's prediction of them."""
        support = self._ridge.held_out(rows).add_(self._ridge.mean)
        present = torch.zeros_like(support, dtype=torch.bool)
        present[entries(self._given, rows, self._device)[:2]] = True
        return present, support

    def entries(self, rows: Rows, drawn: int = 0) -> Entries:
        present, support = self.read(rows)
        best = support.topk(min(CANDIDATES, self.tags))
        weighed = present.scatter(1, best.indices, True)
        places, tags = weighed.nonzero().T
        weight = support.new_ones(len(tags))
        if drawn:
            generator = torch.Generator().manual_seed(0)
            draws = torch.randint(self.tags, (len(support), drawn), generator=generator).to(tags)
            others, which = (~weighed.gather(1, draws)).nonzero().T
            places, tags = torch.cat([places, others]), torch.cat([tags, draws[others, which]])
            weight = torch.cat([weight, weight.new_full((len(others),), self.tags / drawn)])

        own, score = present[places, tags].float(), support[places, tags]
        first, second = best.values[:, 0][places], best.values[:, :2][:, -1][places]
        rival = torch.where(tags == best.indices[places, 0], second, first)
        size = (self._sizes[tags] - own) * self.tags / self.count
        blind = [score, _soft_log(score), rival, (score > rival).float(), (size + 0.05).log()]

        mine = torch.stack([own, own * score], dim=1)
        totals = score.new_zeros(len(support), 2).index_add_(0, places, mine)
        count, their_support = (totals[places] - mine).T
        alone, context = (count == 0).float(), self._context(rows, present, support, places, tags)
        company = [context, _soft_log(score + context), count.log1p(), their_support, alone]
        terms = [torch.ones_like(score), *blind, *company, alone * (score - rival).clamp(-0.3, 0.3)]
        return Entries(places, tags, own > 0, weight, torch.stack(terms, dim=1))

    def _context(
        self,
        rows: Rows,
        present: torch.Tensor,
        support: torch.Tensor,
        places: torch.Tensor,
        tags: torch.Tensor,
    ) -> torch.Tensor:
        """Each entry's residual, as the sample's other residuals predict it by ridge regression."""
        residuals = _residuals(present, support)
        columns, solved = tags.clamp(max=CONTEXT_TAGS - 1), dots(residuals, self._precision)
        # The Sherman-Morrison formula takes the sample itself out of the precision matrix.
        inside = self._in_sample[rows]
        gain = (1 / (1 - inside * (solved * residuals).sum(dim=1)).clamp(min=1e-3))[places]
        along = solved[places, columns]
        diagonal = self._precision.diagonal()[columns] + inside[places] * gain * along.square()
        return (residuals[places, columns] - gain * along / diagonal) * (tags == columns)


def _residuals(present: torch.Tensor, support: torch.Tensor) -> torch.Tensor:
    return present[:, :CONTEXT_TAGS].float() - support[:, :CONTEXT_TAGS].clamp(0, 1)


def _soft_log(support: torch.Tensor) -> torch.Tensor:
    return (support.clamp(min=0) / SUPPORT_FLOOR).log1p()
