"""Linear discriminant analysis whose prediction for a sample never uses that sample's label."""

import torch

from noisyfilter.runtime.devices import tiles

MAX_WIDTH = 256


def narrowed(features: torch.Tensor, sample: torch.Tensor) -> torch.Tensor:
    """Few enough columns to invert their covariance."""
    if features.shape[1] <= MAX_WIDTH:
        return features
    rank = min(MAX_WIDTH, len(sample))
    return features @ torch.pca_lowrank(features[sample], rank)[2]


def discriminant(
    features: torch.Tensor, labels: torch.Tensor, candidates: torch.Tensor
) -> torch.Tensor:
    """Leave-one-out probabilities of each sample's candidate classes.

    Unlike least squares, it sees a class that lies between two others, as a middle grade does.
    """
    count, width = features.shape
    sizes = torch.bincount(labels).float()
    means = features.new_zeros(len(sizes), width).index_add_(0, labels, features) / sizes[:, None]
    parts = tiles(count, 2 * width * candidates.shape[1], features.device)
    residuals = (features[rows] - means[labels[rows]] for rows in parts)
    scatter = sum((part.T @ part).cpu().double() for part in residuals)
    spectrum, axes = torch.linalg.eigh(scatter)
    # The fewer rows a column has, the more the covariance is shrunk toward a sphere.
    ridge = spectrum.mean() * (width / count + 1e-4) + 1e-8 * float(means.var(dim=0).sum()) + 1e-20
    whiten = (axes / (spectrum.clamp(min=0) + ridge).sqrt()).float().to(features.device)
    means = means @ whiten

    probabilities = features.new_empty(candidates.shape)
    for rows in parts:
        given, size = labels[rows, None], sizes[labels[rows], None]
        is_given, points = candidates[rows] == given, features[rows] @ whiten
        residual = points - means[given[:, 0]]
        offsets = means[candidates[rows]].sub_(points[:, None])
        lengths = torch.linalg.vector_norm(offsets, dim=2).square()
        along = (offsets @ residual[:, :, None])[:, :, 0]
        # Without the sample, its class's mean moves away and the scatter loses one outer product.
        growth = size / (size - 1).clamp(min=0.5)
        leverage = growth * residual.square().sum(dim=1, keepdim=True)
        lengths += growth * along.square() / (1 - leverage).clamp(min=1e-3)
        lengths *= torch.where(is_given, growth.square(), 1)
        others = sizes[candidates[rows]] - is_given.float()
        probabilities[rows] = (others.clamp(min=1e-6).log() - count * lengths / 2).softmax(dim=1)
    return probabilities
