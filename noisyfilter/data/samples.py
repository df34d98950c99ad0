"""The contract between the data and the embedders."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from noisyfilter.data.keys import ID, Keys
from noisyfilter.data.targets import Targets
from noisyfilter.runtime.console import progress
from noisyfilter.runtime.devices import with_room
from noisyfilter.runtime.distributed import Team

if TYPE_CHECKING:
    from noisyfilter.data.originals import Originals

# From a sequence of inputs to one batch. It runs in the loader's workers, so it must pickle.
type Prepare = Callable[[Any], Any]
# Of the features that a pass can hold at once, while it joins views and orders rows.
COPIES = 5


class NonFiniteError(ValueError):
    """Inputs or features hold NaN or infinity."""

    def __init__(self, what: str, rows: np.ndarray) -> None:
        listed = ", ".join(map(str, rows[:10].tolist())) + (", ..." if len(rows) > 10 else "")
        super().__init__(f"{what} hold NaN or infinity in {len(rows)} row(s): {listed}.")
        self._arguments = what, rows

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


class Samples(ABC):
    """Inputs with labels. A row is an index into the user's array or dataset."""

    team = Team()
    batch_size = 256
    _labels: Targets | None
    # What the user should know about how the data was read.
    notes: Sequence[str] = ()
    # One text a sample, where the user gave them.
    ids: Sequence[str] | None = None
    splits: Sequence[str] | None = None
    # What to show in place of the inputs.
    originals: Originals | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def labels(self) -> Targets:
        """The given labels of all rows."""

    @abstractmethod
    def inputs(self, rows: np.ndarray) -> Sequence[Any]:
        """A few inputs as the user wrote them, read in this process."""

    @abstractmethod
    def batches(self, chunks: Sequence[np.ndarray], prepare: Prepare | None) -> Iterator[Any]:
        """One batch a chunk of rows: ``prepare``'s, or else as the user's model takes it."""

    def examples(self, rows: np.ndarray) -> Sequence[Any]:
        """The same as ``prepare`` receives them."""
        return self.inputs(rows)

    def read(self, rows: np.ndarray, prepare: Prepare) -> torch.Tensor:
        """Few enough rows to hold in memory, as one batch."""
        return self.map(torch.as_tensor, rows, prepare, what="The inputs")

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Read without the other ranks."""
        team, self.team = self.team, Team()
        try:
            yield
        finally:
            self.team = team

    def given(self, rows: np.ndarray) -> Targets:
        """The labels of some rows, numbered among themselves."""
        return self.labels().take(rows)

    def names(self, rows: np.ndarray) -> list[str] | None:
        """File paths or index values, where the data has them."""
        return None

    def class_names(self) -> Sequence[str] | None:
        """The names of class ids 0, 1, ..., where the data has them."""
        return None

    @cached_property
    def keys(self) -> Keys:
        """The user's ids; or else file paths or a frame's index; or else the rows."""
        if self.originals is not None:
            keys = self.originals.keys()
        else:
            paths = self.names(np.arange(len(self)))
            keys = Keys.of_files(paths) if paths else Keys(len(self))
        keys = keys if self.ids is None else replace(keys, kind=ID, names=self.ids)
        return replace(keys, class_names=self.class_names())

    def relabelled(self, labels: Targets) -> Samples:
        """The same samples, with their labels read as other classes."""
        other = copy.copy(self)
        other._labels = labels
        return other

    def map(
        self,
        function: Callable[[Any], torch.Tensor],
        rows: np.ndarray,
        prepare: Prepare | None = None,
        *,
        what: str = "The features",
        chunk_size: int | None = None,
    ) -> torch.Tensor:
        """``function`` of every batch, joined on its device if there is room, else on the CPU.

        Ranks share the batches out, and join them on the CPU.
        """
        chunks = self.team.share(self._chunks(rows, chunk_size or self.chunk_size(prepare)))
        joined, start = None, 0
        batches = progress(self.batches(chunks, prepare), "Embedding", len(chunks))
        for batch, chunk in zip(batches, chunks, strict=True):
            part = function(batch)
            if len(part) != len(chunk):
                raise ValueError(
                    f"{what} need one row a sample: {len(chunk)} samples gave the shape "
                    f"{tuple(part.shape)}."
                )
            if joined is None:
                shape = (sum(map(len, chunks)), *part.shape[1:])
                alone = self.team.size == 1
                device = with_room(part.device, COPIES * len(rows) * part[0].nbytes)
                joined = part.new_empty(shape, device=device if alone else "cpu")
            if part.shape[1:] != joined.shape[1:]:
                raise ValueError(
                    f"{what} need one size for all samples, got {tuple(joined.shape[1:])} and, "
                    f"near row {chunk[0]}, {tuple(part.shape[1:])}."
                )
            joined[start : start + len(part)] = part
            start += len(part)
        if joined is None or self.team.size > 1:
            joined = self.team.gather(joined, torch.device("cpu"))
        check_finite(joined, rows, what)
        return joined

    def chunk_size(self, prepare: Prepare | None) -> int:
        return self.batch_size

    def _chunks(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        count = -(-len(rows) // size)
        if self.team.size > 1:
            count = -(-count // self.team.size) * self.team.size
        return np.array_split(rows, min(count, len(rows)))


def check_finite(values: torch.Tensor, rows: np.ndarray, what: str) -> None:
    if values.is_floating_point() and not values.sum().isfinite():
        broken = ~values.reshape(len(values), -1).isfinite().all(dim=1).cpu().numpy()
        if broken.any():
            raise NonFiniteError(what, rows[broken])
