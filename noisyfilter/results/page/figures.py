"""The numbers behind the page's tables and map. They count the data as the verdicts left it."""

from typing import Any

import numpy as np

from noisyfilter.results.findings import Findings
from noisyfilter.results.page.layout import layout

MAX_TABLE_CLASSES, MAX_MATRIX_CLASSES, MAX_CONFUSED_PAIRS = 100, 20, 50
# Of suspects, and of the other samples.
PLOTTED_ROWS, MAX_PLOTS = 750, 6


def map_points(findings: Findings) -> list[list[float]]:
    """x, y, class, whether it is a suspect, and row."""
    rows = findings.surroundings.map_rows
    places = layout(findings.surroundings.map_features).astype(float).round(3).tolist()
    classes = findings.labels.class_of(findings.current[rows])
    facts = np.stack([classes, findings.suspects[rows], rows], axis=1).tolist()
    return [place + fact for place, fact in zip(places, facts, strict=True)]


def class_figures(findings: Findings) -> dict[str, Any]:
    """A table of the classes with the most suspects, and a matrix or the most confused pairs."""
    count, codes, waiting = len(findings.labels.classes), findings.current, ~findings.reviewed
    rows = findings.judged & ~findings.dropped
    masks = (True, findings.suspects, findings.relabeled & waiting, ~findings.keep & waiting)
    totals = np.stack([np.bincount(codes[rows & mask], minlength=count) for mask in masks], axis=1)
    order = np.argsort(-totals[:, 1], kind="stable")[:MAX_TABLE_CLASSES]
    figures: dict[str, Any] = {"perClass": [[int(code), *totals[code].tolist()] for code in order]}
    if count > MAX_MATRIX_CLASSES:
        return figures | {"confused": _confused_pairs(findings)}
    counts = findings.noise_counts(corrected=True).toarray()
    shares = counts / np.maximum(counts.sum(axis=1), 1e-9)[:, None]
    return figures | {"matrix": shares.round(4).tolist()}


def tag_figures(findings: Findings) -> dict[str, Any]:
    """For the tags with the most errors: samples, and how many are expected missing and extra."""
    counts = findings.tag_counts()
    order = np.argsort(-counts[1:].sum(axis=0), kind="stable")[:MAX_TABLE_CLASSES]
    return {"perTag": np.vstack([order, counts[:, order].round()]).T.astype(int).tolist()}


def number_figures(findings: Findings) -> dict[str, Any]:
    """For each target, points of given value, predicted value, whether it is a suspect, and row."""
    labels, plots = findings.labels, []
    shuffled = np.random.default_rng(0).permutation(
        np.flatnonzero(findings.judged & ~findings.reviewed)
    )
    given, predicted = (labels.values[codes[shuffled]] for codes in (labels.codes, findings.rival))
    for target in range(min(given.shape[1], MAX_PLOTS)):
        # Of several numbers, a suggestion predicts only those that it doubts.
        shown = (given[:, target] != predicted[:, target]) | (given.shape[1] == 1)
        suspects = findings.suspects[shuffled]
        places = np.concatenate(
            [np.flatnonzero(shown & (suspects == flag))[:PLOTTED_ROWS] for flag in (False, True)]
        )
        columns = (
            given[places, target],
            predicted[places, target],
            suspects[places],
            shuffled[places],
        )
        plots.append(np.stack(columns, axis=1).tolist())
    return {"plots": plots, "width": given.shape[1]}


FIGURES = {"multiclass": class_figures, "multilabel": tag_figures, "regression": number_figures}


def _confused_pairs(findings: Findings) -> list[list[int]]:
    """Given class, suggested class, and the number of suspects."""
    rows = findings.suspects & findings.labels.differs(findings.rival)
    ends = np.stack([findings.labels.codes[rows], findings.rival[rows]], axis=1)
    pairs, counts = np.unique(ends, axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:MAX_CONFUSED_PAIRS]
    return np.column_stack([pairs, counts])[order].tolist()
