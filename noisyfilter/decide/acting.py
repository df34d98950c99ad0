"""From a judgement to what training gets: keep, relabel or mask."""

from dataclasses import replace

import numpy as np

from noisyfilter.decide.judging import Judgement
from noisyfilter.decide.safeguards import spared
from noisyfilter.results.findings import Findings

ACTIONS = ("auto", "mask", "report")


def act(judgement: Judgement, action: str) -> Findings:
    findings = judgement.findings
    change = findings.flagged & (action != "report")
    change &= ~spared(findings, change)
    relabel = change & judgement.sure & (action == "auto")
    assigned = np.where(relabel, findings.rival, findings.labels.codes)
    return replace(findings, assigned=assigned, keep=~change | relabel)
