"""The report page: its data, poured into one self-contained file."""

import html
import json
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np

from noisyfilter.data.targets import UNLABELED, Classes, as_text
from noisyfilter.results import summary
from noisyfilter.results.findings import OUTCOMES, Findings
from noisyfilter.results.page.figures import FIGURES, map_points
from noisyfilter.results.previews import NEIGHBOUR_SIDE, Previews, StoredPreviews, brief
from noisyfilter.results.review import obeyed
from noisyfilter.results.selection import Selection, most_suspect
from noisyfilter.runtime.storage import digest

SCRIPTS = (
    "dom",
    "samples",
    "targets",
    "verdicts",
    "dialogs",
    "cards",
    "lists",
    "sections",
    "figures",
    "plots",
    "main",
)
# Previews are stored in blocks of this many, and a block is parsed only when a card needs it.
BLOCK = 64
MAX_HISTORY, NOTEBOOK_SUSPECTS = 200, 8


def page_html(
    findings: Findings, previews: StoredPreviews, history: Sequence[dict[str, Any]]
) -> str:
    selection, review = Selection.of(findings), obeyed(findings)
    cards = selection.cards()
    rows = np.concatenate([cards, selection.neighbours(findings)])
    data = {
        "headline": summary.headline(findings),
        "outcome": f"{summary.outcome(findings)} {summary.verdicts(findings)}".strip(),
        "setup": summary.setup(findings),
        "notes": findings.notes,
        "calibrated": findings.calibrated,
        "rate": findings.interval and [findings.noise_rate, *findings.noise_interval],
        "flagged": int(findings.suspects.sum()),
        "task": findings.labels.task,
        "classes": findings.class_names,
        "columns": previews.columns,
        "splits": summary.split_figures(findings),
        "identity": _identity(findings),
        "review": replace(review, rulings=findings.carried).document(),
        "earlier": _earlier(findings, selection.reviewed),
        "cards": _cards(findings, cards, previews),
        "rows": rows.tolist(),
        "block": BLOCK,
        "lists": {name: part.tolist() for name, part in selection._asdict().items()},
        "duplicateCount": int((findings.surroundings.duplicate_of >= 0).sum()),
        "map": map_points(findings),
        "history": list(history)[-MAX_HISTORY:],
        **FIGURES[findings.labels.task](findings),
    }
    blocks = "\n".join(
        f'<script type="application/json" id="block-{number}">'
        f"{_json(_details(findings, rows[start : start + BLOCK], previews))}</script>"
        for number, start in enumerate(range(0, len(rows), BLOCK))
    )
    assets = files(__package__)
    page, style = (assets.joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css"))
    script = "\n".join((assets / "scripts" / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    return page.format(style=style, script=script, data=_json(data), blocks=blocks)


def notebook_html(findings: Findings, previews: Previews) -> str:
    rows = most_suspect(findings, findings.suspects, NOTEBOOK_SUSPECTS)
    names, escape = findings.class_names, html.escape
    lines = []
    for row, preview in zip(rows, map(brief, previews.show(rows, NEIGHBOUR_SIDE)), strict=True):
        sample = escape(preview.get("text", ""))
        if "image" in preview:
            sample = f'<img src="{escape(preview["image"])}" width="{NEIGHBOUR_SIDE}" alt="">'
        given, suggested = (
            escape(as_text(findings.labels.name(c[row], names)))
            for c in (findings.labels.codes, findings.rival)
        )
        cells = (row, sample, given, suggested, f"{findings.score[row]:.2f}")
        lines.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>")
    head = "".join(f"<th>{name}</th>" for name in ("row", "sample", "given", "suggested", "score"))
    table = f"<table><tr>{head}</tr>{''.join(lines)}</table>" if lines else ""
    text = "<br>".join(map(escape, summary.details(findings)))
    return f"<div><p><b>{escape(summary.headline(findings))}</b><br>{text}</p>{table}</div>"


def _json(value: Any) -> str:
    # Users' text reaches the page only through this JSON, and is then set as text, never as HTML.
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _identity(findings: Findings) -> str:
    """The same for every scan of these samples, so that the browser keeps their verdicts."""
    keys = findings.keys
    names = json.dumps([keys.kind, keys.names, findings.class_names]).encode()
    return digest(names + findings.labels.identity() + keys.fingerprints.tobytes())[:16]


def _choices(findings: Findings, codes: np.ndarray) -> list[Any]:
    """As the scripts know targets: a class by its code, and any other by its name in JSON."""
    labels, names = findings.labels, findings.class_names
    if isinstance(labels, Classes):
        return codes.tolist()
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    return [
        code if code == UNLABELED else encode(labels.name(code, names)) for code in codes.tolist()
    ]


def _earlier(findings: Findings, rows: np.ndarray) -> list[tuple[int, int | str]]:
    """The verdicts of earlier rounds: a target, "drop" or "unwanted"."""
    choices = np.array(_choices(findings, findings.rival[rows]), object)
    choices[findings.dropped[rows]], choices[np.isin(rows, findings.unwanted)] = "drop", "unwanted"
    return list(zip(rows.tolist(), choices.tolist(), strict=True))


def _cards(findings: Findings, rows: np.ndarray, previews: Previews) -> dict[str, list[Any]]:
    """What filters and verdicts need of every card, as a list for each field."""
    keys, splits = findings.keys, findings.splits
    paths = previews.names(rows) if keys.names is None else None
    return {
        "key": [keys[row] for row in rows.tolist()],
        # The folders above these say more about the data's owner than about a sample.
        "name": ["/".join(PurePath(path).parts[-2:]) for path in paths or ()],
        "fingerprint": [f"{mark:x}" if mark else "" for mark in keys.fingerprints[rows].tolist()],
        "copies": keys.copies[rows].tolist(),
        "given": _choices(findings, findings.labels.codes[rows]),
        "reviewedAs": _choices(findings, findings.reviewed_as[rows]),
        "suggested": _choices(findings, findings.rival[rows]),
        "score": findings.score[rows].astype(float).round(4).tolist(),
        "outcome": [OUTCOMES[place] for place in findings.outcomes[rows]],
        "split": splits.codes[rows].tolist() if splits else [],
    }


def _details(findings: Findings, rows: np.ndarray, previews: Previews) -> list[dict[str, Any]]:
    """Each row's preview, and its neighbours as pairs of row and given target."""
    near = findings.surroundings.neighbours[rows]
    given = np.array(_choices(findings, findings.labels.codes[near.ravel()]), object)
    pairs = np.stack([near, given.reshape(near.shape)], axis=2).tolist()
    return [
        {**preview, "neighbours": [pair for pair in neighbours if pair[0] >= 0]}
        for preview, neighbours in zip(previews.show(rows, 0), pairs, strict=True)
    ]
