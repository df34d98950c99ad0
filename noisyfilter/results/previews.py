"""How a sample looks on the page: a picture, a text, or a table's row."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import Any, Protocol

import numpy as np
import scipy.sparse
import torch

from noisyfilter.data import Samples
from noisyfilter.data.datasets import SampleError
from noisyfilter.data.entries import is_pil
from noisyfilter.data.pixels import PixelRange
from noisyfilter.data.tensors import Stack, UnreadableInputError
from noisyfilter.results.findings import Findings
from noisyfilter.results.selection import Selection
from noisyfilter.runtime.console import progress
from noisyfilter.runtime.extras import require

# The longest side of a picture. The first cards get the largest; the rest share a budget.
LARGEST, SMALLEST, NEIGHBOUR_SIDE = 640, 64, 56
LARGEST_CARDS, PIXEL_BUDGET = 200, 150_000_000
MAX_VALUES, NEIGHBOUR_LETTERS = 24, 80
# A row of up to this many numbers is shown as a table's row.
MAX_COLUMNS = 128

# {"image": a data URI}, {"text": ...}, or {"cells": one text for each of the columns}
type Preview = dict[str, Any]


class Previews(Protocol):
    @property
    def columns(self) -> list[str] | None: ...

    def show(self, rows: np.ndarray, side: int) -> list[Preview]: ...

    def names(self, rows: np.ndarray) -> list[str] | None: ...


def brief(preview: Preview) -> Preview:
    """With any text cut to one short line."""
    if "image" in preview:
        return preview
    return {
        "text": (preview.get("text") or " · ".join(preview.get("cells", ())))[:NEIGHBOUR_LETTERS]
    }


class SamplePreviews:
    """Reads the samples when a page asks for them."""

    def __init__(self, samples: Samples) -> None:
        self._source = samples if samples.originals is None else samples.originals
        self._frame = None if samples.originals is None else samples.originals.frame
        self.names = samples.names

    @cached_property
    def columns(self) -> list[str] | None:
        if self._frame is not None:
            return [str(name) for name in self._frame.columns]
        shapes = {getattr(example, "shape", None) for example in self._examples}
        shape = shapes.pop() if len(shapes) == 1 else None
        if shape is None or len(shape) != 1 or shape[0] > MAX_COLUMNS:
            return None
        return [f"Column {place}" for place in range(shape[0])]

    def show(self, rows: np.ndarray, side: int) -> list[Preview]:
        if self._frame is not None:
            part = self._frame.iloc[rows]
            lines = part.astype(object).where(part.notna(), "").to_numpy().tolist()
            return [{"cells": [_text(cell, exact=True) for cell in line]} for line in lines]
        parts = np.array_split(rows, -(-len(rows) // 32)) if len(rows) else []
        steps = progress(parts, "Drawing samples")
        return [preview for part in steps for preview in self._show(part, side)]

    def _show(self, rows: np.ndarray, side: int) -> list[Preview]:
        try:
            inputs = self._source.inputs(rows)
        except SampleError:  # A reviewer may well have moved or deleted a file since the pass.
            if len(rows) == 1:
                return [{"text": "(can no longer be read)"}]
            return [self._show(row[None], side)[0] for row in rows]
        if self.columns:
            return [{"cells": list(map(_text, value.tolist()))} for value in inputs]
        if self._pixels is None:
            return [{"text": _text(value)} for value in inputs]
        return [{"image": _thumbnail(self._pixels.picture(value), side)} for value in inputs]

    @cached_property
    def _examples(self) -> list[Any]:
        size = len(self._source)
        examples: list[Any] = []
        for row in np.unique(np.random.default_rng(0).integers(size, size=64)) if size else ():
            try:
                examples += self._source.examples(row[None])
            except SampleError:
                continue
        return examples

    @cached_property
    def _pixels(self) -> PixelRange | None:
        try:
            stack = Stack.like(self._examples) if self._examples else None
        except UnreadableInputError:
            return None
        return PixelRange.of(stack(self._examples)) if stack and stack.is_image else None


@dataclass(frozen=True)
class StoredPreviews:
    """What a page or a saved result keeps of the samples: plain values, ready for JSON."""

    previews: dict[str, Preview]
    paths: list[str] | None
    columns: list[str] | None

    @classmethod
    def of(cls, source: Previews, findings: Findings) -> StoredPreviews:
        if isinstance(source, cls):
            return source
        selection = Selection.of(findings)
        cards, neighbours = selection.cards(), selection.neighbours(findings)
        side = min(max(isqrt(PIXEL_BUDGET // max(len(cards), 1)), SMALLEST), LARGEST)
        previews = [
            *source.show(cards[:LARGEST_CARDS], LARGEST),
            *source.show(cards[LARGEST_CARDS:], side),
            *map(brief, source.show(neighbours, NEIGHBOUR_SIDE)),
        ]
        rows = map(str, np.concatenate([cards, neighbours]).tolist())
        paths = source.names(np.arange(len(findings.labels)))
        return cls(dict(zip(rows, previews, strict=True)), paths, source.columns)

    def show(self, rows: np.ndarray, side: int) -> list[Preview]:
        return [self.previews.get(str(row), {"text": "(not saved)"}) for row in rows.tolist()]

    def names(self, rows: np.ndarray) -> list[str] | None:
        return self.paths and [self.paths[row] for row in rows]


def _thumbnail(picture: Any, side: int) -> str:
    picture.thumbnail((side, side))
    # A fresh image has no metadata, so a photo's location and camera stay off the page.
    bare = require("PIL.Image", "report").frombytes("RGB", picture.size, picture.tobytes())
    encoded = io.BytesIO()
    bare.save(encoded, "WEBP", quality=92 if max(bare.size) <= 48 else 70, method=1)
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()


def _text(value: Any, exact: bool = False) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        texts = [entry for entry in value.values() if isinstance(entry, str)]
        if texts and ("input_ids" in value or len(texts) == len(value)):
            return " · ".join(texts)
        entries = list(value.items())[:MAX_VALUES]
        return " · ".join(f"{name}: {_text(entry)}" for name, entry in entries)
    if scipy.sparse.issparse(value):
        row = value.tocoo()
        return _text(dict(zip(row.col.tolist(), row.data, strict=True)))
    if isinstance(value, torch.Tensor):
        value = value.flatten()[: MAX_VALUES + 1].tolist()
    if isinstance(value, np.ndarray):
        value = value.ravel()[: MAX_VALUES + 1].tolist()
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value[:MAX_VALUES])) + (" …" if len(value) > MAX_VALUES else "")
    if isinstance(value, float | np.floating):
        return f"{value:.12g}" if exact else f"{value:.5g}"
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    return "(image)" if is_pil(value) else str(value)
