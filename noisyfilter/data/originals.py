"""The samples as a person knows them: a frame's rows, texts, images, or image files."""

import mimetypes
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from noisyfilter.data.columns import Column, is_frame, read_columns
from noisyfilter.data.keys import ID, Keys, as_texts
lazy from noisyfilter.data.datasets import SampleError
lazy from noisyfilter.data.folder import open_image


class Originals:
    """What a page shows, and what a review's keys are made from."""

    def __init__(self, values: Any, may_be_files: bool = True, ignored: Sequence[Any] = ()) -> None:
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise TypeError(f"show must have one entry a sample, got {type(values).__name__}.")
        self._ignored = ignored
        self.frame = values if is_frame(values) else None
        is_series = hasattr(values, "iloc") and self.frame is None
        self._values = values.tolist() if is_series else values
        first = self._values[0] if self.frame is None and len(self) else None
        self._is_text = isinstance(first, str | os.PathLike)
        self._is_files = may_be_files and self._is_text and _is_image_path(str(first))

    def __len__(self) -> int:
        return len(self._values)

    @cached_property
    def columns(self) -> list[Column]:
        return read_columns(self.frame)

    @property
    def features(self) -> list[Column]:
        """The ignored columns tell samples apart, but say nothing about their classes."""
        return [column for column in self.columns if column.name not in self._ignored]

    def inputs(self, rows: np.ndarray) -> Sequence[Any]:
        values = [self._values[row] for row in rows.tolist()]
        try:
            return [open_image(Path(path)) for path in values] if self._is_files else values
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise SampleError(f"Could not read an image: {error}") from error

    examples = inputs

    def names(self) -> list[str] | None:
        """File paths, or a frame's index if it is not the default one."""
        if self._is_files:
            return [str(path) for path in self._values]
        if self.frame is None or self.frame.index.tolist() == list(range(len(self))):
            return None
        return as_texts(self.frame.index, len(self), "The index")

    def keys(self) -> Keys:
        names = self.names()
        if self.frame is not None:
            keys = Keys.of_columns(self.columns, self.frame.columns, len(self))
            is_key = names is not None and len(set(names)) == len(names)
            return replace(keys, kind=ID, names=names) if is_key else keys
        if names:
            return Keys.of_files(names)
        return Keys.of_texts(list(map(str, self._values))) if self._is_text else Keys(len(self))


def _is_image_path(text: str) -> bool:
    suffix = os.path.splitext(text)[1].lower()
    return mimetypes.types_map.get(suffix, "").startswith("image/")
