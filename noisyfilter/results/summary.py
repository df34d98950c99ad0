"""The findings in plain words."""

from noisyfilter.results.findings import Findings


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else f"{share:.3%}"


def headline(findings: Findings) -> str:
    flagged, judged = int(findings.flagged.sum()), int(findings.judged.sum())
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
    if unjudged := int((~findings.judged).sum()):
        text += f" {unjudged:,} sample(s) were not judged."
    return text


def setup(findings: Findings) -> str:
    about = findings.about
    if not about["embedding"]:
        return ""
    search = about["search"] + (f", recall {about['recall']}" if about["recall"] else "")
    return f"Features: {about['embedding']}. Method: {about['method']}. Search: {search}."


def details(findings: Findings) -> list[str]:
    return [line for line in (outcome(findings), setup(findings), *findings.notes) if line]
