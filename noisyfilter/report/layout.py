"""A two-dimensional map of a sample of the features."""

import numpy as np
import torch

from noisyfilter.isolation import isolated

NEIGHBOURS, STEPS, EARLY_STEPS = 15, 250, 60


def layout(features: np.ndarray) -> np.ndarray:
    """Coordinates from 0 to 1, by t-SNE on the nearest-neighbour graph. Memory is quadratic."""
    count = len(features)
    if count < 3:
        return np.zeros((count, 2))
    with isolated(0, torch.device("cpu")):
        points = torch.from_numpy(features).float()
        k = min(NEIGHBOURS, count - 1)
        ids = torch.cdist(points, points).fill_diagonal_(torch.inf).topk(k, largest=False).indices
        pull = points.new_zeros(count, count).scatter_(1, ids, 1 / (2 * count * k))
        pull = pull + pull.T
        start = points @ torch.pca_lowrank(points, min(2, points.shape[1]))[2]
        places = 1e-4 * (start / start.std().clamp(min=1e-12) + 0.01 * torch.randn(count, 2))
        places, velocity = places.float(), torch.zeros_like(places, dtype=torch.float32)
        for step in range(STEPS):
            norms = places.square().sum(dim=1, keepdim=True)
            closeness = (
                torch.addmm(norms + 1, places, places.T, alpha=-2).add_(norms.T).reciprocal_()
            )
            strength = 8.0 if step < EARLY_STEPS else 1.0
            push = 1 / (strength * float(closeness.sum() - count))
            forces = torch.sub(pull, closeness, alpha=push).mul_(closeness)
            slope = forces.sum(dim=1, keepdim=True) * places - forces @ places
            velocity = 0.8 * velocity - count * slope
            places = places + velocity
    places -= places.amin(dim=0)
    return (places / places.amax(dim=0).clamp(min=1e-12)).numpy()
