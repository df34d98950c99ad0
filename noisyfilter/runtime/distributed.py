"""Sharing a pass out over ``torch.distributed`` ranks.

Every collective begins with the same small exchange. A rank that fails takes part in one more
such exchange, so the others hear of it wherever they are, and none is left waiting.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

BUFFER_BYTES = 64 << 20


class RankError(RuntimeError):
    """Another rank failed during a pass."""


@dataclass(frozen=True)
class Team:
    """The ranks that work on one pass. The default is one process on its own."""

    rank: int = 0
    size: int = 1

    @classmethod
    def world(cls) -> Team:
        if dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        return cls()

    def share[T](self, work: Sequence[T]) -> Sequence[T]:
        """This rank's contiguous part of ``work``."""
        start, stop = (len(work) * rank // self.size for rank in (self.rank, self.rank + 1))
        return work[start:stop]

    def exchange[T](self, value: T) -> list[T]:
        """Every rank's ``value``, in rank order."""
        if self.size == 1:
            return [value]
        received = self._post(None, value)
        for rank, (error, _) in enumerate(received):
            if error is not None:
                raise RankError(f"Rank {rank} failed during the pass: {error}")
        return [value for _, value in received]

    def lead[T](self, compute: Callable[[], T]) -> T:
        """Compute on rank 0 alone, so that rounding cannot send ranks down different paths.

        The value is pickled on its way, so any tensors in it belong on the CPU.
        """
        box: list[Any] = [compute() if self.rank == 0 else None]
        if self.size > 1:
            self.exchange(None)
            dist.broadcast_object_list(box, src=0)
        return box[0]

    def gather(self, part: torch.Tensor | None, device: torch.device) -> torch.Tensor:
        """Every rank's rows, joined in rank order. A rank that had no work passes None."""
        if self.size == 1:
            assert part is not None
            return part.to(device)
        layouts = self.exchange(None if part is None else (part.shape, part.dtype))
        shape, dtype = next(layout for layout in layouts if layout)
        counts = [layout[0][0] if layout else 0 for layout in layouts]
        joined = torch.empty((sum(counts), *shape[1:]), dtype=dtype, device=device)
        # The rows travel as bytes, since back ends lack some types, and through a small buffer.
        step = max(1, min(max(counts), BUFFER_BYTES // (self.size * joined[0].nbytes)))
        wire = [pair.split(":")[0] for pair in dist.get_backend_config().split(",")]
        mine, *received = torch.zeros(
            (self.size + 1, step, *shape[1:]),
            dtype=dtype,
            device="cpu" if "cpu" in wire else wire[0],
        )
        self.exchange(None)  # A rank that could not allocate has said so by now.
        for start in range(0, max(counts), step):
            if part is not None:
                rows = part[start : start + step]
                mine[: len(rows)] = rows
            dist.all_gather(
                [theirs.view(torch.uint8) for theirs in received], mine.view(torch.uint8)
            )
            for theirs, place in zip(received, joined.split(counts), strict=True):
                rows = place[start : start + step]
                rows.copy_(theirs[: len(rows)])
        return joined

    @contextmanager
    def together(self) -> Iterator[None]:
        """Run a block that ends on every rank or raises on every rank."""
        try:
            yield
        except RankError:
            raise
        except BaseException as error:
            if self.size > 1:
                self._post(f"{type(error).__name__}: {error}", None)
            raise
        self.exchange(None)

    def _post(self, error: str | None, value: object) -> list[Any]:
        received: list[Any] = [None] * self.size
        dist.all_gather_object(received, (error, value))
        return received
