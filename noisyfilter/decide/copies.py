"""Putting samples in an order of their own, and judging exact copies as one."""

from typing import NamedTuple

import torch

from noisyfilter.runtime.devices import take, tiles

# Rounding in an embedder can leave copies this far apart, relative to the spread of the data.
TOLERANCE = 1e-5


class Arrangement(NamedTuple):
    """``chosen`` rows go to the method. Row i takes the verdict of ``chosen[stand_in[i]]``."""

    chosen: torch.Tensor
    stand_in: torch.Tensor


def arrange(
    features: torch.Tensor, labels: torch.Tensor, classes: torch.Tensor, seed: int, merge: bool
) -> Arrangement:
    """Order rows along a random direction, so that their given order has no say in any result.

    With ``merge``, copies that share a label count once: they must not vouch for each other.
    Where labels differ between copies, or the copies are most of their class, the counts are
    the evidence, and all stay.
    """
    generator = torch.Generator().manual_seed(seed)
    direction = torch.randn(features.shape[1], generator=generator).to(features)
    # Ties are shuffled, since data sorted by label would give copies one-sided neighbours.
    shuffled = torch.randperm(len(features), generator=generator).to(features.device)
    keys, order = (features @ direction)[shuffled].sort(stable=True)
    order = shuffled[order]
    stays = torch.ones_like(order, dtype=torch.bool)
    if merge:
        is_first = ~_repeats(features, order, keys)
        group, sorted_labels = is_first.cumsum(0) - 1, labels[order]
        dissent = torch.bincount(group, (sorted_labels != sorted_labels[is_first][group]).float())
        dominant = 2 * torch.bincount(group)[group] > torch.bincount(classes)[classes[order]]
        stays = is_first | (dissent[group] > 0) | dominant
    stand_in = torch.empty_like(order).index_put_((order,), stays.cumsum(0) - 1)
    return Arrangement(order[stays].cpu(), stand_in.cpu())


def _repeats(features: torch.Tensor, order: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    """Whether each row in ``order`` is a copy of the one before it."""
    tolerance = TOLERANCE * float(keys[3 * len(keys) // 4] - keys[len(keys) // 4])
    close = (keys.diff() <= 4 * tolerance).nonzero()[:, 0] + 1
    repeats = torch.zeros_like(order, dtype=torch.bool)
    for tile in tiles(len(close), 3 * features.shape[1], features.device):
        places = close[tile]
        gaps = take(features, order[places]).sub_(take(features, order[places - 1]))
        repeats[places] = gaps.abs_().amax(dim=1) <= tolerance
    return repeats
