"""The findings in plain words."""

import numpy as np

from noisyfilter.results.findings import Findings

MAX_SPLITS = 20


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else f"{share:.3%}"


def headline(findings: Findings) -> str:
    flagged, judged = int(findings.flagged.sum()), int(findings.judged.sum())
    if findings.reviewed.any():
        left, reviewed = int(findings.suspects.sum()), int(findings.reviewed.sum())
        verb = "looks" if left == 1 else "look"
        return f"{left:,} of {judged:,} labels still {verb} wrong, after {reviewed:,} verdict(s)."
    if not flagged:
        return f"None of {judged or len(findings.labels):,} labels was flagged."
    verb = "looks" if flagged == 1 else "look"
    return f"{flagged:,} of {judged:,} labels {verb} wrong ({_percent(flagged / judged)})."


def outcome(findings: Findings) -> str:
    figures = findings.figures()
    text = f"{figures['relabeled']:,} relabeled and {figures['masked']:,} masked."
    if findings.about["action"] == "report":
        text = "Nothing was changed."
    if findings.calibrated:
        text += f" The estimated noise rate is {_percent(findings.noise_rate)}"
        low, high = findings.noise_interval
        text += f" (90% interval: {low:.1%} to {high:.1%})." if findings.interval else "."
    if findings.blame is not None:
        _, missing, extra = findings.tag_counts().sum(axis=1)
        text += f" About {missing:,.0f} tag(s) are missing, and {extra:,.0f} extra."
    if unjudged := int((~findings.judged).sum()):
        text += f" {unjudged:,} sample(s) were not judged."
    return text


def verdicts(findings: Findings) -> str:
    if not findings.reviewed.any():
        return ""
    changed, dropped = findings.labels.differs(findings.current).sum(), findings.dropped.sum()
    confirmed = findings.reviewed.sum() - changed - dropped
    return f"The review confirmed {confirmed:,}, relabeled {changed:,} and dropped {dropped:,}."


def split_figures(findings: Findings) -> list[tuple[str, int, int, int]]:
    """For each split: its name, and how many samples, suspects and leaks it has."""
    if not (splits := findings.splits):
        return []
    masks = (np.ones_like(findings.flagged), findings.suspects, findings.leaked)
    counts = (np.bincount(splits.codes[m], minlength=len(splits.names)).tolist() for m in masks)
    return list(zip(splits.names, *counts, strict=True))


def setup(findings: Findings) -> str:
    about = findings.about
    if not about["embedding"]:
        return ""
    search = about["search"] + (f", recall {about['recall']}" if about["recall"] else "")
    return f"Features: {about['embedding']}. Method: {about['method']}. Search: {search}."


def details(findings: Findings) -> list[str]:
    splits = [
        f"Split {name!r}: {wrong:,} of {size:,} labels look wrong, and {leaked:,} sample(s) have a "
        "near-duplicate in another split."
        for name, size, wrong, leaked in split_figures(findings)[:MAX_SPLITS]
    ]
    lines = outcome(findings), verdicts(findings), *splits, setup(findings), *findings.notes
    return [line for line in lines if line]
