"""What every kind of table file offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any, BinaryIO

from noisyfilter.data.columns import find_column
from noisyfilter.runtime.checks import MAX_SAMPLES

# A table is held in memory, at several times its size on disk.
MAX_BYTES, MAX_CELLS = 2 << 30, 300_000_000
CHUNK_ROWS = 32_768


class TableFile(ABC):
    """``frame`` has a row for each sample, and ``label`` is the position of the labels in it."""

    def __init__(self, path: Path, label: str, encoding: str | None = None) -> None:
        if not path.stat().st_size:
            raise ValueError(f"{path} is empty.")
        self.path = path
        self.notes: list[str] = []
        self.check_limit("bytes", path.stat().st_size, MAX_BYTES)
        self.frame = self.read(label, encoding)
        if not len(self.frame):
            raise ValueError(f"{path} has no rows of data.")
        self.label = find_column(list(self.frame.columns), label, "--label")

    @abstractmethod
    def read(self, label: str, encoding: str | None) -> Any: ...

    @abstractmethod
    def write(
        self,
        file: BinaryIO,
        label_rows: Mapping[int, int],
        dropped: Set[int],
        labels: Mapping[int, Any],
    ) -> None:
        """A copy without the ``dropped`` rows, where row i has the label of ``label_rows[i]``, or
        the plain value ``labels[i]``.
        """

    def labels(self, task: str = "auto") -> Any:
        return self.frame.iloc[:, self.label]

    def check_limit(self, what: str, count: int, limit: int = MAX_SAMPLES) -> None:
        if count > limit:
            raise ValueError(
                f"{self.path} has {count:,} {what}, and the limit is {limit:,}. Scan it in parts."
            )
