"""A person's verdicts on samples, as the report page saves them."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from noisyfilter.data.targets import UNLABELED, Classes
from noisyfilter.results.findings import COLUMNS, Findings
from noisyfilter.runtime.storage import check_format

FORMAT, VERSION = "noisyfilter-review", 1


class Ruling(NamedTuple):
    """``label`` is the class that a person chose, as text, or None to drop the sample."""

    row: int
    given: str
    label: str | None


@dataclass(frozen=True)
class Review:
    source: str = ""
    samples: int | None = None
    rulings: tuple[Ruling, ...] = ()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Review":
        try:
            document = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not a whole review file: {error}") from None
        check_format(document, FORMAT, VERSION, str(path))
        try:
            rulings = tuple(map(_ruling, document["verdicts"]))
            return cls(str(path), int(document["samples"]), rulings)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} has a missing or wrong entry: {error}") from None

    def resolve(self, labels: Classes, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reviewed rows ``among`` these, and each one's class, or ``UNLABELED`` to drop it."""
        if self.samples not in (None, len(labels)):
            raise ValueError(
                f"{self.source} reviews another dataset: it has {self.samples} samples, and this "
                f"one has {len(labels)}."
            )
        codes: dict[str | None, int] = {name: code for code, name in enumerate(labels.names)}
        codes[None] = UNLABELED
        for row, given, label in self.rulings:
            # The label may since have been corrected at its source, as the verdict asked.
            expected = (codes.get(given), codes.get(label))
            if not 0 <= row < len(labels) or labels.codes[row] not in expected:
                raise ValueError(
                    f"{self.source} reviews another dataset, or another order of this one: "
                    f"row {row} is not labelled {given!r} here."
                )
            if label not in codes:
                raise ValueError(f"{self.source} gives row {row} the unknown class {label!r}.")
        rows = np.array([ruling.row for ruling in self.rulings], np.int64)
        classes = np.array([codes[ruling.label] for ruling in self.rulings], np.int64)
        wanted = np.isin(rows, among)
        return rows[wanted], classes[wanted]


def overruled(decided: Findings, review: Review, among: np.ndarray) -> Findings:
    """With a person's rulings on the rows ``among`` put above whatever was decided."""
    rows, rulings = review.resolve(decided.labels, among)
    if not len(rows):
        return decided
    findings = replace(decided, **{name: getattr(decided, name).copy() for name in COLUMNS})
    given, dropped = findings.labels.codes[rows], rulings == UNLABELED
    wrong = dropped | (rulings != given)
    extremes = (1, 0) if findings.calibrated else (findings.score.max(initial=1), 0)
    findings.reviewed[rows], findings.flagged[rows] = True, wrong
    findings.judged[rows] = given != UNLABELED
    findings.score[rows] = np.where(wrong, *extremes)
    findings.rival[rows] = np.where(dropped, given, rulings)
    if findings.about["action"] != "report":
        findings.keep[rows], findings.assigned[rows] = ~dropped, findings.rival[rows]
    return findings


def document(findings: Findings) -> dict[str, Any]:
    """The review that ``findings`` obeyed, for a page to add to."""
    names, verdicts = findings.labels.names, []
    for row in np.flatnonzero(findings.reviewed & findings.judged).tolist():
        given, chosen = names[findings.labels.codes[row]], names[findings.rival[row]]
        entry = {"row": row, "given": given, "verdict": "drop" if findings.flagged[row] else "keep"}
        verdicts.append(
            entry if chosen == given else entry | {"verdict": "relabel", "label": chosen}
        )
    samples = len(findings.labels)
    return {"format": FORMAT, "version": VERSION, "samples": samples, "verdicts": verdicts}


def _ruling(entry: dict[str, str]) -> Ruling:
    row, given, verdict = int(entry["row"]), str(entry["given"]), entry["verdict"]
    if verdict not in ("keep", "relabel", "drop"):
        raise ValueError(f"verdict must be 'keep', 'relabel' or 'drop', got {verdict!r}")
    if verdict == "drop":
        return Ruling(row, given, None)
    return Ruling(row, given, given if verdict == "keep" else str(entry["label"]))
