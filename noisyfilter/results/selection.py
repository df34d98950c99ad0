"""Which samples a page shows."""

from typing import NamedTuple

import numpy as np

from noisyfilter.results.findings import Findings

# Rows of a few discrete columns may nearly all have twins, which nobody reviews one by one.
MAX_PAIRS = 20_000
# The first cards show their neighbours; later ones only the neighbours' labels.
CARDS_WITH_NEIGHBOURS = 2000
# With nothing flagged, the highest scores are still worth a look.
UNFLAGGED_SUSPECTS = 24
# The interval is worth narrowing beyond this width, and this many verdicts narrow it that far.
WIDE_INTERVAL, SPOT_CHECK = 0.1, 100


class Selection(NamedTuple):
    """Rows, in the order to show them. ``leaks`` and ``duplicates`` are pairs of rows."""

    suspects: np.ndarray
    spot_check: np.ndarray
    outliers: np.ndarray
    leaks: np.ndarray
    duplicates: np.ndarray
    reviewed: np.ndarray

    @classmethod
    def of(cls, findings: Findings) -> Selection:
        near, waiting = findings.surroundings, ~findings.reviewed
        suspects = most_suspect(findings, findings.judged & findings.suspects)
        if not len(suspects):
            doubtful = findings.judged & waiting & (findings.score > 0.05)
            suspects = most_suspect(findings, doubtful, UNFLAGGED_SUSPECTS)
        leaks, twins = np.empty((0, 2), np.int64), near.duplicate_of
        if splits := findings.splits:
            leaks = _pairs(findings, splits.leak_of)
            twins = np.where(splits.codes == splits.codes[twins], twins, -1)
        return cls(
            suspects,
            _spot_check(findings),
            most_suspect(findings, near.outlier & waiting),
            leaks,
            _pairs(findings, twins),
            np.flatnonzero(findings.reviewed),
        )

    def cards(self) -> np.ndarray:
        """Every row once, with the head of each list before the tail of any."""
        rows = np.concatenate([part.ravel() for part in self])
        ranks = np.concatenate([np.arange(part.size) for part in self])
        rows = rows[np.argsort(ranks, kind="stable")]
        return rows[np.sort(np.unique(rows, return_index=True)[1])]

    def neighbours(self, findings: Findings) -> np.ndarray:
        """The other rows that are shown, small, beside the cards."""
        cards = self.cards()
        rows = findings.surroundings.neighbours[cards[:CARDS_WITH_NEIGHBOURS]]
        return np.setdiff1d(rows[rows >= 0], cards)


def _pairs(findings: Findings, twin_of: np.ndarray) -> np.ndarray:
    """Those that no verdict has parted, with conflicting labels first."""
    rows = np.flatnonzero(twin_of >= 0)
    twins, dropped, codes = twin_of[rows], findings.dropped, findings.current
    once = ((rows < twins) | (twin_of[twins] != rows)) & ~dropped[rows] & ~dropped[twins]
    pairs = np.stack([rows[once], twins[once]], axis=1)
    return pairs[np.argsort(codes[pairs[:, 0]] == codes[pairs[:, 1]], kind="stable")[:MAX_PAIRS]]


def _spot_check(findings: Findings) -> np.ndarray:
    """Random rows. Those with a verdict stay among them, or the sample would not be random."""
    if findings.interval is None or np.ptp(findings.noise_interval) <= WIDE_INTERVAL:
        return np.empty(0, np.int64)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(findings.judged))
    return rows[np.cumsum(~findings.reviewed[rows]) <= SPOT_CHECK]


def most_suspect(findings: Findings, among: np.ndarray, count: int | None = None) -> np.ndarray:
    rows = np.flatnonzero(among)
    return rows[np.argsort(-findings.score[rows], kind="stable")[:count]]
