"""What ``apply`` is to change, and the list of it that goes with the copy."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from noisyfilter.data.keys import Keys
from noisyfilter.data.targets import UNLABELED, Targets, as_text
from noisyfilter.results.archive import read_findings
from noisyfilter.results.placing import place, unplaced_note
from noisyfilter.results.review import Review, rulings_on
from noisyfilter.results.review_format import Ruling
from noisyfilter.results.table import write_csv

BY_REVIEW, BY_FILTER = "review", "filter"
HEADER = ("row", "key", "change", "given", "label", "by", "new_key")


def sure_relabels(path: Path) -> Review:
    """The relabels in a saved result that no person made. Masks are doubts, and are left out."""
    with path.open("rb") as file:
        findings = read_findings(file, str(path))[0]
    rows = np.flatnonzero(findings.relabeled & ~findings.reviewed)
    return Review.of(findings.keys, rulings_on(findings, rows), str(path))


@dataclass(frozen=True)
class Changes:
    """``codes`` has the new target of each changed row, or ``UNLABELED`` to drop it."""

    labels: Targets
    keys: Keys
    codes: dict[int, int]
    deciders: dict[int, str]
    unplaced: list[tuple[Ruling, str]]
    notes: list[str]

    @classmethod
    def of(cls, labels: Targets, keys: Keys, reviews: dict[str, Review]) -> Changes:
        """Later reviews overrule earlier ones."""
        changes = cls(labels, keys, {}, {}, [], [])
        for decider, review in reviews.items():
            placement = place(review, changes.labels, keys)
            changes = replace(changes, labels=placement.labels)
            for row, code in zip(placement.rows.tolist(), placement.codes.tolist(), strict=True):
                changes.codes[row], changes.deciders[row] = code, decider
                if code == labels.codes[row] != UNLABELED:
                    del changes.codes[row]
            changes.unplaced.extend((ruling, decider) for ruling in placement.unplaced)
            changes.notes.extend(unplaced_note(review, placement))
        return changes

    @property
    def dropped(self) -> set[int]:
        return {row for row, code in self.codes.items() if code == UNLABELED}

    @property
    def relabeled(self) -> dict[int, int]:
        return {row: code for row, code in self.codes.items() if code != UNLABELED}

    def write_list(self, file: IO[bytes], new_keys: dict[int, str]) -> None:
        def text(code: int) -> str:
            return as_text(self.labels.name(code, self.labels.names))

        lines: list[tuple[object, ...]] = [
            (
                *(row, self.keys[row], "dropped" if code == UNLABELED else "relabeled"),
                *(text(self.labels.codes[row]), text(code), self.deciders[row]),
                new_keys.get(row, ""),
            )
            for row, code in sorted(self.codes.items())
        ]
        lines += [
            ("", r.key, "not applied", as_text(r.given), as_text(r.label or ""), by, "")
            for r, by in self.unplaced
        ]
        columns = np.array(lines, object).reshape(-1, len(HEADER)).T
        write_csv(file, dict(zip(HEADER, columns, strict=True)))
