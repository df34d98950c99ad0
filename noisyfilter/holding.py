"""Holding on to earlier suspects when the model has memorised the labels that it trains on.

Those samples become its clearest. The noise then seems to have gone, and masked samples seem
merely hard. Features that had truly improved would side with the masked labels.
"""

import numpy as np

from noisyfilter.embed import Job
from noisyfilter.findings import Findings

FIRMLY_WRONG, PLAIN_NOISE, SCORE_FROM_EPOCH = 0.7, 0.05, 5
# A pass that clears this share of the suspects has lost sight of the noise.
COLLAPSE = 0.4
HELD = (
    "The model fits the labels that it trains on so closely that it understates the noise. "
    "Earlier suspects stay flagged until its features side with most of their labels."
)


def hold_suspects(
    findings: Findings, job: Job, rows: np.ndarray, disputed: np.ndarray, held_back: bool
) -> np.ndarray:
    """Flag the earlier suspects among ``rows`` that this pass has no grounds to clear.

    ``disputed`` is where the features point to another class. Returns which were flagged.
    """
    held, earlier = np.zeros(len(rows), bool), job.earlier
    if earlier is None:
        return held
    flagged, unreviewed = findings.flagged[rows], ~earlier.reviewed[rows]
    masked = unreviewed & ~earlier.keep[rows]
    if _collapsed(masked, ~flagged) and disputed[masked & ~flagged].mean() > 0.5:
        held |= masked
    elif held_back and masked.mean() >= PLAIN_NOISE:  # Masks could also wear away pass by pass.
        held |= masked & disputed
    # These were trained on, so it means nothing if the features now side with them.
    served = earlier.keep[rows] & ~earlier.relabeled[rows]
    spared = unreviewed & served & (earlier.score[rows] > FIRMLY_WRONG)
    sees_little = job.epoch > SCORE_FROM_EPOCH and (held_back or flagged.mean() < PLAIN_NOISE)
    if sees_little and _collapsed(spared, findings.score[rows] <= FIRMLY_WRONG):
        held |= spared

    held &= ~flagged
    findings.flagged[rows[held]], findings.score[rows[held]] = True, earlier.score[rows[held]]
    return held


def _collapsed(suspects: np.ndarray, cleared: np.ndarray) -> bool:
    return bool(suspects.mean() >= PLAIN_NOISE and cleared[suspects].mean() >= COLLAPSE)
