"""The report page: its data, poured into one self-contained file."""

import html
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np

from noisyfilter.results import review, summary
from noisyfilter.results.findings import OUTCOMES, Findings
from noisyfilter.results.page.layout import layout
from noisyfilter.results.previews import SMALL, Previews, display_names, shown
from noisyfilter.results.selection import Selection, most_suspect

MAX_TABLE_CLASSES, MAX_MATRIX_CLASSES, MAX_HISTORY = 100, 20, 200
NOTEBOOK_SUSPECTS = 8


def page_html(findings: Findings, previews: Previews, history: Sequence[dict[str, Any]]) -> str:
    selection, near, labels = Selection.of(findings), findings.surroundings, findings.labels
    coordinates = layout(near.map_features).astype(float).round(3)
    data = {
        "headline": summary.headline(findings),
        "outcome": summary.outcome(findings),
        "setup": summary.setup(findings),
        "notes": findings.notes,
        "calibrated": findings.calibrated,
        "flagged": int((findings.flagged & ~findings.reviewed).sum()),
        "classes": display_names(previews, labels),
        "keys": labels.names,
        "review": review.document(findings),
        "samples": _samples(findings, previews, selection),
        **{name: rows.tolist() for name, rows in selection._asdict().items()},
        "duplicateCount": int((near.duplicate_of >= 0).sum()),
        "outlierCount": int(near.outlier.sum()),
        "map": [
            [*place, int(labels.codes[row]), int(findings.flagged[row]), int(row)]
            for place, row in zip(coordinates.tolist(), near.map_rows, strict=True)
        ],
        "history": list(history)[-MAX_HISTORY:],
        **_class_figures(findings),
    }
    assets = files(__package__)
    page, style, script = (
        assets.joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    # Users' text reaches the page only through this JSON, and is then set as text, never as HTML.
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return page.format(style=style, script=script, data=payload)


def notebook_html(findings: Findings, previews: Previews) -> str:
    rows = most_suspect(findings, findings.flagged, NOTEBOOK_SUSPECTS)
    names, escape = display_names(previews, findings.labels), html.escape
    lines = []
    for row, preview in zip(rows, previews.show(rows, SMALL), strict=True):
        sample = escape(preview.get("text", ""))
        if "image" in preview:
            sample = f'<img src="{escape(preview["image"])}" width="{SMALL[0]}" alt="">'
        given, suggested = (escape(names[c[row]]) for c in (findings.labels.codes, findings.rival))
        cells = (row, sample, given, suggested, f"{findings.score[row]:.2f}")
        lines.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>")
    head = "".join(f"<th>{name}</th>" for name in ("row", "sample", "given", "suggested", "score"))
    table = f"<table><tr>{head}</tr>{''.join(lines)}</table>" if lines else ""
    text = "<br>".join(map(escape, summary.details(findings)))
    return f"<div><p><b>{escape(summary.headline(findings))}</b><br>{text}</p>{table}</div>"


def _samples(findings: Findings, previews: Previews, selection: Selection) -> dict[int, Any]:
    samples: dict[int, dict[str, Any]] = {
        row: {**preview, "given": int(findings.labels.codes[row])}
        for row, preview in shown(previews, findings, selection).items()
    }
    rows, outcomes = selection.rows(findings)[0], findings.outcomes
    names = previews.names(rows) or [""] * len(rows)
    for row, name in zip(rows.tolist(), names, strict=True):
        samples[row] |= {
            # The folders above these say more about the data's owner than about a sample.
            "name": "/".join(PurePath(name).parts[-2:]),
            "suggested": int(findings.rival[row]),
            "score": round(float(findings.score[row]), 4),
            "outcome": OUTCOMES[outcomes[row]],
            "neighbours": [int(n) for n in findings.surroundings.neighbours[row] if n >= 0],
        }
    return samples


def _class_figures(findings: Findings) -> dict[str, Any]:
    """The per-class table and the heat map, for the classes with the most flagged samples."""
    count, codes = len(findings.labels.classes), findings.labels.codes
    masks = (True, findings.flagged, findings.relabeled, ~findings.keep)
    totals = np.stack([np.bincount(codes[findings.judged & m], minlength=count) for m in masks], 1)
    order = np.argsort(-totals[:, 1], kind="stable")
    chosen = np.sort(order[:MAX_MATRIX_CLASSES])
    counts = findings.noise_counts()[chosen]
    shares = counts[:, chosen].toarray() / np.maximum(counts.sum(axis=1), 1e-9)[:, None]
    return {
        "perClass": [[int(code), *totals[code].tolist()] for code in order[:MAX_TABLE_CLASSES]],
        "matrix": {"classes": chosen.tolist(), "shares": shares.round(4).tolist()},
    }
