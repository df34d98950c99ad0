"""What the neighbour lists show besides wrong labels: reasons, near-duplicates and outliers."""

from dataclasses import replace

import numpy as np
import torch

from noisyfilter.decide.copies import Arrangement
from noisyfilter.methods.outliers import outliers
from noisyfilter.results.findings import MAP_ROWS, SHOWN_NEIGHBOURS, Surroundings
from noisyfilter.runtime.devices import tiles
from noisyfilter.runtime.distributed import Team
from noisyfilter.search import Space

# Near-duplicates lie within this share of the usual distance to a fourth neighbour.
DUPLICATE_DISTANCE = 0.1
MAP_WIDTH = 256


def are_duplicates(
    space: Space, ids: np.ndarray, distances: np.ndarray, share: float
) -> np.ndarray:
    """For each of every row's nearest neighbours: within ``share`` of the usual distance?"""
    usual = np.median(distances[:, :SHOWN_NEIGHBOURS][:, -1])
    close = (distances <= share * usual) & space.shows_copies
    # In a few dimensions, unrelated samples fall close together by chance, so the bar is higher.
    # Two rows of a table may differ in only a few, however many columns it has.
    rows, places = np.nonzero(close)
    for tile in tiles(len(rows), 3 * space.features.shape[1], space.device):
        pairs = rows[tile], places[tile]
        differing = (space.features[pairs[0]] != space.features[ids[pairs]]).sum(dim=1)
        dimensions = differing.clamp(min=1).cpu().numpy()
        close[pairs] = distances[pairs] <= usual * (0.1 / len(space)) ** (1 / dimensions)
    return close


def survey(
    space: Space,
    labels: torch.Tensor,
    classes: torch.Tensor,
    rows: np.ndarray,
    arrangement: Arrangement,
    size: int,
) -> Surroundings:
    """``space`` holds ``rows[arrangement.chosen]`` of a dataset with ``size`` rows."""
    if space.found is None:  # This may run later, on one rank.
        space = replace(space, team=Team())
    chosen, stand_in = rows[arrangement.chosen.numpy()], arrangement.stand_in.numpy()
    ids, distances = (column.cpu().numpy() for column in space.neighbours(SHOWN_NEIGHBOURS))
    found = Surroundings.empty(size)
    found.neighbours[rows, : ids.shape[1]] = chosen[ids][stand_in]
    found.outlier[rows] = outliers(space, classes).cpu().numpy()[stand_in]

    close, width = (
        are_duplicates(space, ids, distances, DUPLICATE_DISTANCE),
        space.features.shape[1],
    )
    codes = labels.cpu().numpy()
    # A twin with another label matters more than a nearer one with the same.
    twin = (close * (1 + (codes[ids] != codes[:, None]))).argmax(axis=1)
    has_twin = close.any(axis=1)
    found.duplicate_of[chosen[has_twin]] = chosen[ids[np.arange(len(ids)), twin]][has_twin]
    merged = chosen[stand_in] != rows
    found.duplicate_of[rows[merged]] = chosen[stand_in][merged]
    lonely = merged & (found.duplicate_of[chosen[stand_in]] < 0)
    found.duplicate_of[chosen[stand_in][lonely]] = rows[lonely]

    mapped = np.random.default_rng(space.seed).permutation(len(space))[:MAP_ROWS]
    points = space.features[torch.from_numpy(mapped)].cpu()
    if width > MAP_WIDTH:
        points = points @ torch.randn(width, MAP_WIDTH, generator=torch.Generator().manual_seed(0))
    points = points / points.abs().max().clamp(min=1e-30)
    return found._replace(map_rows=chosen[mapped], map_features=points.half().numpy())
