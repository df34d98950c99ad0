"""Tags that are written out, as ids or names."""

from itertools import chain
from typing import Any

import numpy as np

from noisyfilter.data.targets.arrays import IGNORE_INDEX, as_numpy, is_absent, is_number, objects
from noisyfilter.data.targets.classes import number_classes
from noisyfilter.data.targets.delimited import find_style, split
from noisyfilter.data.targets.rewriting import rewritten
from noisyfilter.data.targets.tags import Tags, tag_matrix

PADDING = (-1, IGNORE_INDEX)


class ListedTags(Tags):
    """Lists of ids or names, rows of ids with padding, or delimited texts."""

    # Rows of whole numbers, all of one length, could as well be measurements.
    is_unclear = False

    def __init__(self, written: np.ndarray) -> None:
        if written.ndim > 2 or (written.dtype.kind == "f" and (written % 1 > 0).any()):
            raise ValueError(
                "Tags must be multi-hot rows, lists of ids or names, or delimited texts; got "
                f"{written.dtype} of shape {written.shape}."
            )
        self._written, self._form = written, dict[str, Any]()
        entries = [as_numpy(entry) for entry in written.tolist()]
        if written.ndim == 1 and all(isinstance(v, str) or is_absent(v) for v in entries):
            # A reader such as pandas gives NaN for an empty cell, which lists no tag.
            texts = [text.strip() if isinstance(text, str) else "" for text in entries]
            style = self._form["style"] = find_style(texts, expected=True)
            lists = {text: split(text, str(style)) for text in set(texts)}
            entries = [lists[text] for text in texts]
        labeled = np.array([not is_absent(entry) for entry in entries], bool)
        rows = [
            [] if not ok else [row] if isinstance(row, str) or is_number(row) else row
            for row, ok in zip(entries, labeled, strict=True)
        ]
        flat, owners = objects(chain(*rows)), np.repeat(np.arange(len(rows)), list(map(len, rows)))
        padding = {tag for tag in set(flat) if is_absent(tag) or tag in (*PADDING, "")}
        real = np.array([tag not in padding for tag in flat], bool)
        if padding & set(PADDING):
            self._form["padding"] = int(max(padding & set(PADDING)))
        columns = number_classes(flat[real])
        classes = flat[real][np.unique(columns, return_index=True)[1]].tolist()
        mixed = len({isinstance(tag, str) for tag in classes}) > 1
        self.classes = np.array(classes, object if mixed else None)
        sizes = np.bincount(owners[real], minlength=len(rows))
        matrix = tag_matrix(columns, sizes, len(classes))
        if 2 * (np.diff(matrix.indptr) < sizes).sum() > (sizes > 1).sum():
            raise ValueError(
                "The labels are sequences that repeat their values, like labels for each token, "
                "and a list of tags names each once. For rows of numbers, pass task='regression'."
            )
        self._tabulate(matrix, labeled)

    def check(self) -> None:
        super().check()
        if self.is_unclear and "padding" not in self._form:
            raise ValueError(
                "The labels are rows of whole numbers, and task='multiclass' needs one class a "
                "sample. Pass task='multilabel' if they are ids of tags, or task='regression'."
            )

    def take(self, rows: np.ndarray) -> Tags:
        part: Any = super().take(rows)
        part._written = self._written[rows]
        return part

    def decode(self, codes: np.ndarray) -> np.ndarray:
        changed = np.flatnonzero(self.differs(codes)).tolist()
        if not changed:
            return self._written.copy()
        decoded = objects(self._written.tolist())
        for row in changed:
            decoded[row] = rewritten(decoded[row], self.edit(codes[row]))
        is_matrix = self._written.ndim == 2 and len(set(map(len, decoded))) == 1
        return np.array(decoded.tolist()) if is_matrix else decoded

    def edit(self, code: int) -> dict[str, Any]:
        return {"tags": self.classes[self.tags_of(code)].tolist(), **self._form}

    def stored(self) -> dict[str, np.ndarray]:
        return super().stored() | {"given": self._written}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray]) -> ListedTags:
        tags = cls(arrays["given"])
        tags._restore(arrays)
        return tags
