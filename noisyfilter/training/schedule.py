"""When a pass is due, and which samples fill the masked slots in each epoch."""

import numpy as np
import torch

from noisyfilter.results.findings import Findings

# Enough rows to measure how far the features have moved.
PREVIEW_ROWS = 64
# A pass is due once that movement, times its ``lateness``, reaches this. Passes therefore thin out
# as a run goes on, and stop while the features rest.
DUE_CHANGE = 0.25
# While samples are served in turns, fewer epochs than this show little new, and a pass costs
# about a tenth of them.
TURN_EPOCHS = 4


def lateness(gap: int, run: int, in_turns: bool) -> float:
    """From the epochs since the last pass, and those of the whole run.

    A model that gets samples in turns is still finding its features, and only a pass shows when it
    begins to memorise. Other models gain little from later passes.
    """
    if in_turns:
        return gap / run if gap >= TURN_EPOCHS else 0.0
    return (gap / run) ** 2


def has_moved(before: torch.Tensor | None, now: torch.Tensor, late: float) -> bool:
    """Whether the features of the preview rows call for a new pass."""
    if before is None or before.shape != now.shape:
        return True
    before, now = (features - features.mean(dim=0) for features in (before, now))
    change, size = (now - before).norm(), torch.maximum(now.norm(), before.norm())
    return bool(change * late > DUE_CHANGE * size)


def refill(findings: Findings, rows: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """The sample that each of ``rows`` serves: itself, or a kept one with a like given target."""
    masked = ~findings.keep[rows]
    sources = rows.copy()
    if not masked.any():
        return sources
    rng, codes = np.random.default_rng([seed, epoch]), np.empty(len(findings.labels), np.int64)
    codes[rows] = findings.labels.strata(rows)
    donors = rng.permutation(rows[~masked & ~findings.relabeled[rows]])
    donors = donors[np.argsort(codes[donors], kind="stable")]
    slots = np.flatnonzero(masked)
    slots = slots[np.argsort(codes[rows[slots]], kind="stable")]
    wanted = codes[rows[slots]]
    first, end = (np.searchsorted(codes[donors], wanted, side) for side in ("left", "right"))
    # A review can take a whole class away, and a run of wild numbers has no like.
    vacant = first == end
    if vacant.any():
        if masked.all():
            raise ValueError("The review drops every training sample.")
        sources[slots[vacant]] = rng.choice(rows[~masked], vacant.sum())
    # Donors take turns, so none is served much more often than another.
    turn = np.arange(len(slots)) - np.searchsorted(wanted, wanted)
    sources[slots[~vacant]] = donors[(first + turn % np.maximum(end - first, 1))[~vacant]]
    return sources
