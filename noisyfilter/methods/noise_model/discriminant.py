"""Linear discriminant analysis whose prediction for a sample never uses that sample's label."""

import torch

from noisyfilter.embed.probe import Rows
from noisyfilter.runtime.devices import dots, rough_products, take, tiles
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

    def held_out(self, rows: Rows, candidates: torch.Tensor) -> torch.Tensor:
        """The probabilities of these rows' candidate classes."""
        labels, points = self._labels[rows, None], dots(take(self._features, rows), self._whiten)
        inside, probabilities = self._is_fitted[rows, None], points.new_empty(candidates.shape)
        for tile in tiles(len(points), 4 * points.shape[1] * candidates.shape[1], points.device):
            given, size = labels[tile], self._sizes[labels[tile]]
            is_given, residual = candidates[tile] == given, points[tile] - self._means[given[:, 0]]
            offsets = (
                take(self._means, candidates[tile].flatten())
                .view(*is_given.shape, -1)
                .sub_(points[tile, None])
            )
            lengths = torch.linalg.vector_norm(offsets, dim=2).square()
            along = (offsets @ residual[:, :, None])[:, :, 0] * inside[tile]
            # Without the sample, its class's mean moves away and the scatter loses one term.
            growth = size / (size - 1).clamp(min=0.5)
            leverage = growth * residual.square().sum(dim=1, keepdim=True)
            lengths += growth * along.square() / (1 - leverage).clamp(min=1e-3)
            lengths *= torch.where(is_given, growth.square(), 1)
            others = (self._sizes[candidates[tile]] - is_given.float()).clamp(min=1e-6)
            probabilities[tile] = (others.log() - self._count * lengths / 2).softmax(dim=1)
        return probabilities

    def nearest(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """For every row, the classes with the nearest means; and the log odds by which the given
        class leads the next, or minus infinity.
        """
        labels, classes = self._labels, self._labels.new_empty(len(self._labels), count)
        lead = self._means.new_empty(len(labels))
        for rows in tiles(len(labels), self._means.shape[1], labels.device):
            points = dots(self._features[rows], self._whiten)
            with rough_products():
                lengths, classes[rows] = TiledTorch().search(points, self._means, count)
            size = self._sizes[labels[rows]]
            own = lengths[:, 0] * (size / (size - 1).clamp(min=0.5)).square()
            odds = self._count * (lengths[:, 1] - own) / 2
            lead[rows] = torch.where(classes[rows, 0] == labels[rows], odds, -torch.inf)
        return classes, lead
