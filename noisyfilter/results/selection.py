"""Which samples a page shows. The counts are capped, so that its size is too."""

from typing import NamedTuple

import numpy as np

from noisyfilter.results.findings import Findings

MAX_SUSPECTS, MAX_ODDITIES = 500, 48
# With nothing flagged, the highest scores are still worth a look.
UNFLAGGED_SUSPECTS = 24


class Selection(NamedTuple):
    suspects: np.ndarray
    outliers: np.ndarray
    duplicates: np.ndarray

    @classmethod
    def of(cls, findings: Findings) -> "Selection":
        near, codes = findings.surroundings, findings.labels.codes
        open_to_review = findings.judged & ~findings.reviewed
        suspects = most_suspect(findings, open_to_review & findings.flagged, MAX_SUSPECTS)
        if not findings.flagged.any():
            doubtful = open_to_review & (findings.score > 0.05)
            suspects = most_suspect(findings, doubtful, UNFLAGGED_SUSPECTS)

        rows = np.flatnonzero(near.duplicate_of >= 0)
        twins = near.duplicate_of[rows]
        once = (rows < twins) | (near.duplicate_of[twins] != rows)
        pairs = np.stack([rows[once], twins[once]], axis=1)
        agree = codes[pairs[:, 0]] == codes[pairs[:, 1]]
        duplicates = pairs[np.argsort(agree, kind="stable")[:MAX_ODDITIES]]
        return cls(suspects, most_suspect(findings, near.outlier, MAX_ODDITIES), duplicates)

    def rows(self, findings: Findings) -> tuple[np.ndarray, np.ndarray]:
        """The rows to show large, and the others, which are shown small as neighbours."""
        cards = np.concatenate([self.suspects, self.outliers])
        large = np.union1d(cards, self.duplicates.ravel())
        neighbours = findings.surroundings.neighbours[cards]
        return large, np.setdiff1d(neighbours[neighbours >= 0], large)


def most_suspect(findings: Findings, among: np.ndarray, count: int) -> np.ndarray:
    rows = np.flatnonzero(among)
    return rows[np.argsort(-findings.score[rows], kind="stable")[:count]]
