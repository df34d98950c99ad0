"""Linear discriminant analysis whose prediction for a sample never uses that sample's label."""

import torch

from noisyfilter.embed.probe import Rows
from noisyfilter.runtime.devices import dots, lookup, rough_products, take, tiles
from noisyfilter.search.space import without_own
from noisyfilter.search.tiled import TiledTorch

MAX_WIDTH = 256
# Enough rows for a covariance of that width.
SCATTER_ROWS = 32_768


def narrowed(features: torch.Tensor, sample: torch.Tensor) -> torch.Tensor:
    """Few enough columns to invert their covariance."""
    if features.shape[1] <= MAX_WIDTH:
        return features
    rank = min(MAX_WIDTH, len(sample))
    return features @ torch.pca_lowrank(features[sample], rank)[2]


class Discriminant:
    """Unlike least squares, it sees a class between two others, such as a middle grade."""

    def __init__(self, features: torch.Tensor, labels: torch.Tensor, order: torch.Tensor) -> None:
        self._features, self._labels, fitted = features, labels, order[:SCATTER_ROWS]
        self._count, width, self._sizes = (
            len(fitted),
            features.shape[1],
            torch.bincount(labels).float(),
        )
        self._growth = self._sizes / (self._sizes - 1).clamp(min=0.5)
        self._is_fitted = torch.zeros_like(labels, dtype=torch.bool).index_fill_(0, fitted, True)
        means = features.new_zeros(len(self._sizes), width).index_add_(0, labels, features)
        means /= self._sizes[:, None]
        residuals = take(features, fitted).sub_(take(means, labels[fitted]))
        spectrum, axes = torch.linalg.eigh((residuals.T @ residuals).cpu().double())
        # The fewer rows a column has, the more the covariance is shrunk toward a sphere.
        ridge = (
            spectrum.mean() * (width / self._count + 1e-4)
            + 1e-8 * float(means.var(dim=0).sum())
            + 1e-20
        )
        self._whiten = (axes / (spectrum.clamp(min=0) + ridge).sqrt()).T.to(features).contiguous()
        self._means = means @ self._whiten.T
        self._norms = self._means.square().sum(dim=1)

    def held_out(self, rows: Rows, candidates: torch.Tensor) -> torch.Tensor:
        """The probabilities of these rows' candidate classes."""
        labels, points = self._labels[rows, None], self._whitened(rows)
        inside, probabilities = self._is_fitted[rows, None], points.new_empty(candidates.shape)
        for tile in tiles(len(points), 4 * points.shape[1] * candidates.shape[1], points.device):
            given, growth = labels[tile], self._growth[labels[tile]]
            is_given, residual = candidates[tile] == given, points[tile] - self._means[given[:, 0]]
            offsets = lookup(self._means, candidates[tile], dim=0).sub_(points[tile, None])
            lengths = torch.linalg.vector_norm(offsets, dim=2).square()
            along = (offsets @ residual[:, :, None])[:, :, 0] * inside[tile]
            # Without the sample, its class's mean moves away and the scatter loses one term.
            leverage = growth * residual.square().sum(dim=1, keepdim=True)
            lengths += growth * along.square() / (1 - leverage).clamp(min=1e-3)
            lengths *= torch.where(is_given, growth.square(), 1)
            others = (self._sizes[candidates[tile]] - is_given.float()).clamp(min=1e-6)
            probabilities[tile] = (others.log() - self._count * lengths / 2).softmax(dim=1)
        return probabilities

    def neighbouring(self, count: int) -> torch.Tensor:
        """For each class, itself and then the classes with the nearest means."""
        nearest = TiledTorch().search(self._means, self._means, count)[1]
        own = torch.arange(len(nearest), device=nearest.device)
        return torch.cat([own[:, None], without_own(nearest, own)], dim=1)

    def logits(self, rows: Rows) -> torch.Tensor:
        """Of all classes, roughly: the sample leaves its class's mean, but not the scatter."""
        points, given = self._whitened(rows), self._labels[rows, None]
        # Squared distances to the means, in two parts: one for each class, and one they share.
        with rough_products():
            lengths = dots(points, -2 * self._means).add_(self._norms)
        shared = torch.linalg.vector_norm(points, dim=1, keepdim=True).square()
        own = (lengths.gather(1, given) + shared) * self._growth[given].square() - shared
        return lengths.scatter_(1, given, own).mul_(-self._count / 2)

    def lead(self) -> torch.Tensor:
        """For every row, the log odds of its given class over the likeliest other."""
        lead = self._means.new_empty(len(self._labels))
        for rows in self._tiles(len(lead)):
            logits, given = self.logits(rows), self._labels[rows, None]
            own = logits.gather(1, given)[:, 0]
            lead[rows] = own - logits.scatter_(1, given, -torch.inf).amax(dim=1)
        return lead

    def margins(self, rows: torch.Tensor) -> torch.Tensor:
        """How much nearer these rows are to one class than to any other, whatever their labels."""
        # A difference of two distances is linear in the row, which therefore needs no whitening.
        slopes = -2 * self._means @ self._whiten
        parts = (dots(take(self._features, rows[tile]), slopes) for tile in self._tiles(len(rows)))
        nearest = (part.add_(self._norms).topk(2, largest=False).values for part in parts)
        return torch.cat([pair.diff()[:, 0] for pair in nearest])

    def _tiles(self, rows: int) -> list[slice]:
        classes, width = self._means.shape
        return tiles(rows, 2 * width + classes, self._means.device)

    def _whitened(self, rows: Rows) -> torch.Tensor:
        return dots(take(self._features, rows), self._whiten)
