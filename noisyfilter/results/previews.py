"""How a sample looks on the page: a thumbnail, or a line of text."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy.sparse
import torch

from noisyfilter.data import Samples
from noisyfilter.data.datasets import SampleError
from noisyfilter.data.entries import is_pil
from noisyfilter.data.pixels import PixelRange
from noisyfilter.data.targets import Classes
from noisyfilter.data.tensors import Stack, UnreadableInputError
from noisyfilter.results.findings import Findings
from noisyfilter.results.selection import Selection
from noisyfilter.runtime.extras import require

# The longest side of a thumbnail, and the most characters of text.
LARGE, SMALL = (128, 400), (56, 80)
MAX_VALUES = 24

# {"image": a data URI} or {"text": ...}
Preview = dict[str, str]


class Previews(Protocol):
    def show(self, rows: np.ndarray, size: tuple[int, int]) -> list[Preview]: ...

    def names(self, rows: np.ndarray) -> list[str] | None: ...

    def class_names(self) -> Sequence[str] | None: ...


def shown(previews: Previews, findings: Findings, selection: Selection) -> dict[int, Preview]:
    found: dict[int, Preview] = {}
    for rows, size in zip(selection.rows(findings), (LARGE, SMALL), strict=True):
        found.update(zip(rows.tolist(), previews.show(rows, size), strict=True))
    return found


def display_names(previews: Previews, labels: Classes) -> list[str]:
    """The dataset's names for the classes, if the labels are ids into them."""
    names, ids = previews.class_names(), labels.classes
    if names and ids.dtype.kind in "iu" and len(ids) and 0 <= ids.min() <= ids.max() < len(names):
        return [names[value] for value in ids]
    return labels.names


class SamplePreviews:
    """Reads the samples when a page asks for them."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self.names, self.class_names = samples.names, samples.class_names

    def show(self, rows: np.ndarray, size: tuple[int, int]) -> list[Preview]:
        parts = np.array_split(rows, -(-len(rows) // 32)) if len(rows) else []
        return [preview for part in parts for preview in self._show(part, size)]

    def _show(self, rows: np.ndarray, size: tuple[int, int]) -> list[Preview]:
        try:
            inputs = self._samples.inputs(rows)
        except SampleError:  # A reviewer may well have moved or deleted a file since the pass.
            if len(rows) == 1:
                return [{"text": "(can no longer be read)"}]
            return [self._show(row[None], size)[0] for row in rows]
        if self._pixels is None:
            return [{"text": _text(value)[: size[1]]} for value in inputs]
        return [{"image": _thumbnail(self._pixels.picture(value), size[0])} for value in inputs]

    @cached_property
    def _pixels(self) -> PixelRange | None:
        rows = np.unique(np.random.default_rng(0).integers(len(self._samples), size=64))
        examples: list[Any] = []
        for row in rows:
            try:
                examples += self._samples.examples(row[None])
            except SampleError:
                continue
        try:
            stack = Stack.like(examples)
        except UnreadableInputError:
            return None
        return PixelRange.of(stack(examples)) if stack.is_image else None


@dataclass(frozen=True)
class StoredPreviews:
    """What a saved result keeps of its samples: plain values, ready for JSON."""

    previews: dict[str, Preview]
    paths: list[str] | None
    classes: list[str] | None

    @classmethod
    def of(cls, source: Previews, findings: Findings) -> "StoredPreviews":
        previews = shown(source, findings, Selection.of(findings))
        paths, classes = source.names(np.arange(len(findings.labels))), source.class_names()
        return cls({str(row): p for row, p in previews.items()}, paths, list(classes or ()) or None)

    def show(self, rows: np.ndarray, size: tuple[int, int]) -> list[Preview]:
        return [self.previews.get(str(row), {"text": ""}) for row in rows]

    def names(self, rows: np.ndarray) -> list[str] | None:
        return self.paths and [self.paths[row] for row in rows]

    def class_names(self) -> Sequence[str] | None:
        return self.classes


def _thumbnail(picture: Any, side: int) -> str:
    picture.thumbnail((side, side))
    # A fresh image has no metadata, so a photo's location and camera stay off the page.
    bare = require("PIL.Image", "report").frombytes("RGB", picture.size, picture.tobytes())
    encoded = io.BytesIO()
    bare.save(encoded, "WEBP", quality=92 if max(bare.size) <= 48 else 70, method=1)
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()


def _text(value: Any) -> str:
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
        return f"{value:.5g}"
    return "(image)" if is_pil(value) else str(value)
