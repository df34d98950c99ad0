"""Tags that are written as multi-hot rows."""

from typing import Any

import numpy as np
lazy import scipy.sparse

from noisyfilter.data.targets.arrays import IGNORE_INDEX
from noisyfilter.data.targets.contract import UNLABELED
from noisyfilter.data.targets.tags import Tags

CHUNK_VALUES = 1 << 22


class HotTags(Tags):
    """Multi-hot rows, dense or sparse. ``levels`` stand for absent and present, in their dtype.

    ``gaps`` keeps the rows with an unknown entry, which are unlabeled, as they were written.
    """

    levels: np.ndarray
    sparse_format: str
    gaps: np.ndarray

    @classmethod
    def of(cls, given: Any, levels: np.ndarray) -> HotTags:
        tags = cls()
        tags.levels, tags.classes = levels, np.arange(given.shape[1])
        if scipy.sparse.issparse(given):
            tags.sparse_format = type(given).__name__
            matrix, labeled = scipy.sparse.csr_array(given != 0), np.ones(given.shape[0], bool)
            tags.gaps = np.empty((0, given.shape[1]), given.dtype)
        else:
            parts = _chunks(given)
            hot = [scipy.sparse.csr_array(part == levels[1]) for part in parts]
            tags.sparse_format, matrix = "", scipy.sparse.vstack(hot, "csr")
            labeled = np.concatenate([~_unknown(part).any(axis=1) for part in parts])
            tags.gaps = given[~labeled]
        tags._tabulate(matrix, labeled)
        return tags

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray]) -> HotTags:
        tags = cls()
        tags.levels, tags.sparse_format = arrays["levels"], str(arrays["sparse_format"])
        tags.gaps = arrays["gaps"]
        tags._restore(arrays)
        return tags

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return bool(self.sparse_format)

    def take(self, rows: np.ndarray) -> Tags:
        part: Any = super().take(rows)
        part.gaps = self.gaps[(self.codes == UNLABELED).cumsum()[rows[part.codes == UNLABELED]] - 1]
        return part

    def decode(self, codes: np.ndarray) -> Any:
        matrix, dtype = self.matrix(codes), self.levels.dtype
        if self.sparse_format:
            name = self.sparse_format if self.sparse_format in SPARSE_FORMATS else "csr_array"
            return getattr(scipy.sparse, name)(matrix.astype(dtype))
        decoded = np.full(matrix.shape, self.levels[0])
        decoded[matrix.nonzero()] = self.levels[1]
        decoded[codes == UNLABELED] = self.gaps[codes[self.codes == UNLABELED] == UNLABELED]
        return decoded

    def edit(self, code: int) -> dict[str, Any]:
        return {
            "tags": self.tags_of(code),
            "width": len(self.classes),
            "levels": self.levels.tolist(),
        }

    def stored(self) -> dict[str, np.ndarray]:
        form = {
            "levels": self.levels,
            "sparse_format": np.array(self.sparse_format),
            "gaps": self.gaps,
        }
        return super().stored() | form


SPARSE_FORMATS = {
    f"{layout}_{kind}" for layout in ("csr", "csc", "coo", "lil") for kind in ("array", "matrix")
}


def two_levels(given: Any) -> np.ndarray | None:
    """The values for absent and present, if this is a matrix of no others."""
    if given.ndim != 2 or given.dtype.kind not in "biuf":
        return None
    if scipy.sparse.issparse(given):
        return np.array([0, 1], given.dtype)
    levels = np.empty(0, given.dtype)
    for part in _chunks(given):
        known = part[~_unknown(part)]
        if known.size:
            levels = np.union1d(levels, [known.min(), known.max()])
        if len(levels) > 2 or ((known != levels[:1]) & (known != levels[-1:])).any():
            return None
    if np.isin(levels, (0, 1)).all():
        return np.array([0, 1], given.dtype)
    # Signs, or smoothed zeros and ones.
    return levels if len(levels) == 2 and -1 <= levels[0] < 0.5 < levels[1] <= 1 else None


def _chunks(matrix: np.ndarray) -> list[np.ndarray]:
    return np.array_split(matrix, 1 + matrix.size // CHUNK_VALUES)


def _unknown(matrix: np.ndarray) -> np.ndarray:
    if matrix.dtype.kind in "bu":
        return np.zeros(matrix.shape, bool)
    return (matrix != matrix) | (matrix == IGNORE_INDEX)
