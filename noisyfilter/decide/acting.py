"""From a judgement to what training gets: keep, relabel or mask."""

from dataclasses import replace

import numpy as np

from noisyfilter.decide.judging import Judgement
from noisyfilter.decide.safeguards import spared
from noisyfilter.results.findings import Findings

ACTIONS = ("auto", "mask", "report")
# Training on a wrong label costs about four times what masking a right one does. But right labels
# grow dearer as they grow scarce, so a label's odds of being wrong must also pass this many times
# the odds that all labels share.
MASK_ABOVE, MASK_ODDS_RATIO = 0.2, 2.0


def act(judgement: Judgement, action: str) -> Findings:
    findings = judgement.findings
    change = findings.flagged & (action != "report")
    change &= ~spared(findings, change)
    relabel = change & judgement.sure & (action == "auto")
    assigned = np.where(relabel, findings.rival, findings.labels.codes)
    return replace(findings, assigned=assigned, keep=~change | relabel)


def masked_for_training(findings: Findings) -> Findings:
    """With masks set by their expected cost to training, whatever is flagged for review."""
    if not findings.calibrated or findings.about["action"] == "report":
        return findings
    rate, score = findings.noise_rate, findings.score
    risky = (score > MASK_ABOVE) & (score * (1 - rate) > MASK_ODDS_RATIO * rate * (1 - score))
    risky &= ~findings.relabeled & ~findings.reviewed
    risky &= ~spared(findings, risky | findings.relabeled)
    return replace(findings, keep=np.where(findings.reviewed, findings.keep, ~risky))
