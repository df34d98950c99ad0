"""When a pass is due, and which samples fill the masked slots in each epoch."""

from dataclasses import replace
from math import ceil

import numpy as np

from noisyfilter.results.findings import Findings
from noisyfilter.training.checkpoint import State


def scheduled(state: State, epoch: int, every: int | None) -> State:
    """The state at ``epoch``, whose ``last_due`` is ``epoch`` if a pass is due.

    By default that is at epochs 0, 1, 3, 6, 11, 19, 32, ...: features change most early on.
    """
    first, last = state.first_epoch, state.last_due
    if first is None or last is None or epoch < (state.epoch or 0):  # Training begins, or again.
        return replace(state, epoch=epoch, first_epoch=epoch, last_due=epoch)
    due = epoch - last >= (every or 1 + ceil(0.6 * (last - first)))
    return replace(state, epoch=epoch, last_due=epoch if due else last)


def refill(findings: Findings, rows: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """The sample that each of ``rows`` serves: itself, or a kept one of the same given class."""
    masked = ~findings.keep[rows]
    sources = rows.copy()
    if not masked.any():
        return sources
    rng, codes = np.random.default_rng([seed, epoch]), findings.labels.codes
    donors = rng.permutation(rows[~masked & ~findings.relabeled[rows]])
    donors = donors[np.argsort(codes[donors], kind="stable")]
    slots = np.flatnonzero(masked)
    slots = slots[np.argsort(codes[rows[slots]], kind="stable")]
    wanted = codes[rows[slots]]
    first, end = (np.searchsorted(codes[donors], wanted, side) for side in ("left", "right"))
    # Only a review can take a whole class away. Its slots then go to any kept sample.
    vacant = first == end
    if vacant.any():
        if masked.all():
            raise ValueError("The review drops every training sample.")
        sources[slots[vacant]] = rng.choice(rows[~masked], vacant.sum())
    # Donors take turns, so none is served much more often than another.
    turn = np.arange(len(slots)) - np.searchsorted(wanted, wanted)
    sources[slots[~vacant]] = donors[(first + turn % np.maximum(end - first, 1))[~vacant]]
    return sources
