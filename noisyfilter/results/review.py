"""Putting a person's verdicts above the findings, and reading them back out."""

from dataclasses import replace

import numpy as np

from noisyfilter.data.keys import ROW
from noisyfilter.data.targets import UNLABELED
from noisyfilter.results.findings import COLUMNS, Findings
from noisyfilter.results.placing import Placement, place, unplaced_note
from noisyfilter.results.review_format import Review, Ruling

__all__ = ["Review", "obeyed", "overruled", "rulings_on"]


def overruled(decided: Findings, review: Review, among: np.ndarray) -> Findings:
    """With a person's rulings on the rows ``among`` put above whatever was decided."""
    if not review.rulings:
        return decided
    everywhere = place(review, decided.labels, decided.keys)
    labels, rows, rulings, unwanted, before, _ = everywhere.among(among)
    columns = {name: getattr(decided, name).copy() for name in COLUMNS}
    findings = replace(decided, labels=labels, **columns)
    given, dropped = findings.labels.codes[rows], rulings == UNLABELED
    wrong = ~unwanted & (dropped | (rulings != given))
    extremes = (1, 0) if findings.calibrated else (findings.score.max(initial=1), 0)
    findings.reviewed[rows], findings.flagged[rows] = True, wrong
    findings.judged[rows] = given != UNLABELED
    findings.score[rows] = np.where(unwanted, findings.score[rows], np.where(wrong, *extremes))
    findings.rival[rows] = np.where(dropped, given, rulings)
    if findings.about["action"] != "report":
        findings.keep[rows], findings.assigned[rows] = ~dropped, findings.rival[rows]
    findings.unwanted = rows[unwanted]
    findings.notes = list(dict.fromkeys([*findings.notes, *unplaced_note(review, everywhere)]))
    elsewhere = everywhere.among(np.setdiff1d(everywhere.rows, rows))
    findings.carried = (*_still_named(review, everywhere, findings), *_rulings(findings, elsewhere))
    findings.corrected = dict(
        zip(rows[before != given].tolist(), before[before != given].tolist(), strict=True)
    )
    return findings


def obeyed(findings: Findings) -> Review:
    """The verdicts on the reviewed rows, in their order, under the keys that they have now."""
    rows = np.flatnonzero(findings.reviewed)
    codes = np.where(findings.dropped[rows], UNLABELED, findings.rival[rows])
    placement = Placement(
        findings.labels, rows, codes, np.isin(rows, findings.unwanted), findings.reviewed_as[rows]
    )
    return Review.of(findings.keys, _rulings(findings, placement))


def rulings_on(findings: Findings, rows: np.ndarray) -> list[Ruling]:
    """That each of these rows has the target that was assigned to it."""
    wanted, given = np.zeros(len(rows), bool), findings.labels.codes[rows]
    return _rulings(
        findings, Placement(findings.labels, rows, findings.assigned[rows], wanted, given)
    )


def _rulings(findings: Findings, placement: Placement) -> list[Ruling]:
    names, keys, name = findings.class_names, findings.keys, placement.labels.name
    return [
        Ruling.on(
            keys, row, name(before, names), None if code == UNLABELED else name(code, names)
        )._replace(unwanted=flag)
        for row, code, flag, before in zip(*(part.tolist() for part in placement[1:5]), strict=True)
    ]


def _still_named(review: Review, placement: Placement, findings: Findings) -> list[Ruling]:
    """The unplaced verdicts that a review of this data could not take for another sample's."""
    keys = findings.keys
    if (review.keyed_by or keys.kind) != keys.kind:
        return []
    if review.content == keys.content:
        return [ruling for ruling in placement.unplaced if ruling.fingerprint or keys.kind != ROW]
    return [r._replace(fingerprint=0, copies=1) for r in placement.unplaced if keys.kind != ROW]
