"""The findings as a table, one row a sample."""

import csv
import io
from typing import IO, Any

import numpy as np

from noisyfilter.results.findings import OUTCOMES, Findings, Splits
lazy from noisyfilter.results.previews import Previews

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")
CHUNK_ROWS = 65_536


def columns(findings: Findings, previews: Previews) -> dict[str, np.ndarray]:
    labels, near = findings.labels, findings.surroundings
    rows = np.arange(len(labels))
    table = {"row": rows, "key": np.array([findings.keys[row] for row in range(len(rows))], object)}
    if paths := previews.names(rows):
        table["path"] = np.array(paths, object)
    classes = {"given": labels.codes, "suggested": findings.suggested, "labels": findings.assigned}
    table |= {name: labels.cells(codes) for name, codes in classes.items()}
    if (names := findings.class_names) != labels.names:
        for name in ("given", "suggested"):
            table[f"{name}_name"] = labels.texts(classes[name], names)
    splits = findings.splits or Splits([""], np.zeros_like(rows), rows)
    return table | {
        "score": findings.score,
        "flagged": findings.flagged,
        "keep": findings.keep,
        "outcome": np.array(OUTCOMES, object)[findings.outcomes],
        "duplicate_of": near.duplicate_of,
        "outlier": near.outlier,
        "split": np.array(splits.names, object)[splits.codes],
        "leaked": findings.leaked,
    }


def write_csv(file: IO[bytes], table: dict[str, np.ndarray]) -> None:
    # Excel reads accents rightly only after a byte order mark.
    text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
    writer = csv.writer(text)
    writer.writerow(table)
    table = {name: c.astype(float).round(6) if name == "score" else c for name, c in table.items()}
    for start in range(0, len(table["row"]), CHUNK_ROWS):
        cells = (_cells(column[start : start + CHUNK_ROWS]) for column in table.values())
        writer.writerows(zip(*cells, strict=True))
    text.detach()


def _cells(column: np.ndarray) -> list[Any]:
    cells: list[Any] = column.tolist()
    if column.dtype.kind not in "OU":
        return cells
    return [
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
        for cell in cells
    ]
