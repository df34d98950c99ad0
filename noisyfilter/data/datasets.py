"""Samples that a dataset serves, read through the same workers that training uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from noisyfilter.data.batching import Collated, Prepared
from noisyfilter.data.items import Items, LabelKey, Unbatched, fetch, labels_of
from noisyfilter.data.names import class_names, file_paths
from noisyfilter.data.samples import Prepare, Samples
from noisyfilter.data.targets import Targets, read_targets
from noisyfilter.data.targets.arrays import as_array, label_texts
from noisyfilter.data.tensors import Stack, UnreadableInputError
from noisyfilter.runtime.distributed import Team
from noisyfilter.runtime.isolation import own_randomness

# Below this many rows, starting workers costs more than they save.
ROWS_FOR_WORKERS = 1024


class SampleError(RuntimeError):
    """The dataset could not serve a sample."""


@dataclass(frozen=True)
class Reading:
    """How a loader reads its dataset. The loader itself may hold workers, and then cannot pickle.

    Attributes:
        by_lists: Whether it indexes the dataset with whole batches of rows.
    """

    batch_size: int | None
    collate: Any
    by_lists: bool
    workers: dict[str, Any]
    persistent: bool

    @classmethod
    def of(cls, loader: Any, sampler_gives_lists: bool = False) -> Reading:
        loader = getattr(loader, "_dataloader", loader)  # Fabric's wrapper hides some settings.
        collates = loader.batch_sampler is not None
        sampler = loader.batch_sampler if collates else loader.sampler
        names = ("num_workers", "multiprocessing_context", "worker_init_fn")
        return cls(
            getattr(sampler, "batch_size", None) or loader.batch_size,
            loader.collate_fn if collates else default_collate,
            sampler_gives_lists and not collates,
            {name: getattr(loader, name) for name in names},
            loader.persistent_workers,
        )


class DatasetSamples(Samples):
    """Inputs from ``view`` if there is one, and labels always from ``dataset``."""

    def __init__(
        self,
        dataset: Any,
        label: LabelKey,
        reading: Reading,
        *,
        task: str = "auto",
        view: Any = None,
        seed: int = 0,
        ids: list[str] | None = None,
    ) -> None:
        for name, given in (("view", view), ("ids", ids)):
            if given is not None and len(given) != len(dataset):
                raise ValueError(
                    f"{name} must hold the same samples as the wrapped dataset, got {len(given)} "
                    f"samples against {len(dataset)}."
                )
        self.dataset, self.ids, self._task = dataset, ids, task
        self._label, self._reading, self._seed, self._size = label, reading, seed, len(dataset)
        self._items = Unbatched(dataset) if reading.by_lists else dataset
        self._view = self._items if view is None else view
        if reading.by_lists and type(view) is type(dataset):
            self._view = Unbatched(view)
        self._seen: dict[int, Any] = {}
        self._labels: Targets | None = None
        self.batch_size = reading.batch_size or 32

    def __len__(self) -> int:
        return self._size

    def labels(self) -> Targets:
        if self._labels is None:
            labels = self.given(np.arange(len(self)))
            labels.check()
            self._labels = labels
            self._seen.clear()
        return self._labels

    def given(self, rows: np.ndarray) -> Targets:
        if self._labels is not None:
            return super().given(rows)
        # Labels come with every read, so those of embedded rows cost nothing more.
        wanted = rows.tolist()
        self._pool_labels(wanted)
        unseen = np.array([row for row in wanted if row not in self._seen], np.int64)
        if len(unseen):
            chunks = self.team.share(self._chunks(unseen, self.batch_size))
            for _ in self._read(self._items, chunks, _nothing):
                pass
            self._pool_labels(wanted)
        return read_targets([self._seen[row] for row in wanted], self._task)

    def check_labels(self) -> None:
        """Labels come free with the features. Read them first only if they look like ids."""
        if self._labels is None and len(self) and self._look_like_ids():
            self.labels()

    def _look_like_ids(self) -> bool:
        shuffled = np.random.default_rng(0).permutation(len(self))
        # The second sample is large enough for classes of two to show some repeats.
        samples = (self.given(shuffled[:size]) for size in (32, 4 * isqrt(len(self))))
        return all(len(some.classes) > 0.9 * len(some) for some in samples)

    def join(self, world: Team) -> None:
        """Check a few labels, and team up with the other ranks if they hold the same data.

        A rank with a shard of its own works alone.
        """
        self.team = Team()
        if not len(self):
            return
        some = np.unique(np.random.default_rng(0).integers(len(self), size=16))
        labels = self._current_labels(some)
        if labels != self._current_labels(some, seed=1):
            raise ValueError(
                "The dataset gives a sample another label each time that it is read, so there is "
                "none to judge. Inject noise once, outside __getitem__, and mix labels in the "
                "collate function or the loop."
            )
        if world.size == 1:
            return
        inputs = _Chunks(self._view, self._label, [some], Prepared(self._label, list), 0)[0][1]
        try:
            content = Stack.like(inputs)(inputs).double().sum().item()
        except UnreadableInputError:
            content = None
        if len(set(world.exchange(repr((len(self), labels, content))))) == 1:
            self.team = world

    def has_same_labels(self, rows: np.ndarray) -> bool:
        """Whether the dataset still gives ``rows`` the labels that were read from it."""
        return not len(rows) or label_texts(self.given(rows).given) == self._current_labels(rows)

    def _current_labels(self, rows: np.ndarray, seed: int = 0) -> list[str]:
        return label_texts(
            as_array(_Chunks(self._items, self._label, [rows], _nothing, seed)[0][0])
        )

    def current_inputs(self, rows: np.ndarray, seed: int) -> Sequence[Any]:
        """The inputs of the dataset itself, even where there is a view."""
        return _Chunks(self._items, self._label, [rows], Prepared(self._label, list), seed)[0][1]

    def inputs(self, rows: np.ndarray) -> Sequence[Any]:
        convert = Prepared(self._label, list)
        return _Chunks(self._view, self._label, [rows], convert, self._seed)[0][1]

    def names(self, rows: np.ndarray) -> list[str] | None:
        return file_paths(self.dataset, rows.tolist())

    def class_names(self) -> Sequence[str] | None:
        return class_names(self.dataset, self._label)

    def batches(self, chunks: Sequence[np.ndarray], prepare: Prepare | None) -> Iterator[Any]:
        convert = self._collated if prepare is None else Prepared(self._label, prepare)
        return self._read(self._view, chunks, convert)

    def _pool_labels(self, rows: list[int]) -> None:
        if self.team.size > 1:
            mine = {row: self._seen[row] for row in rows if row in self._seen}
            for theirs in self.team.exchange(mine):
                self._seen.update(theirs)

    @cached_property
    def _collated(self) -> Collated:
        rows = np.unique(np.random.default_rng(0).integers(len(self), size=4))
        reader = _Chunks(self._view, self._label, [rows], list, self._seed)
        return Collated.unmixed(self._label, self._reading.collate, lambda: reader[0][1])

    def _read(self, source: Any, chunks: Sequence[np.ndarray], convert: Prepare) -> Iterator[Any]:
        reader = _Chunks(source, self._label, chunks, convert, self._seed)
        batches: Any = (reader[index] for index in range(len(reader)))
        workers = self._reading.workers
        if workers["num_workers"] and sum(map(len, chunks)) >= ROWS_FOR_WORKERS:
            batches = DataLoader(
                reader, None, collate_fn=_unchanged, generator=torch.Generator(), **workers
            )
        for (labels, batch), chunk in zip(batches, chunks, strict=True):
            if self._labels is None and source is self._items:
                self._seen.update(zip(chunk.tolist(), labels, strict=True))
            yield batch


@dataclass(frozen=True)
class _Chunks(Dataset[Any]):
    """Item i: the labels and the batch of chunk i."""

    source: Any
    label: LabelKey
    chunks: Sequence[np.ndarray]
    convert: Prepare
    seed: int

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, index: int) -> tuple[list[Any], Any]:
        rows = self.chunks[index].tolist()
        # Seeded by chunk, so augmentation is the same under any number of workers.
        with own_randomness((self.seed * 1_000_003 + rows[0]) % 2**63):
            items = self._fetch(rows)
            return labels_of(items, self.label), self.convert(items)

    def _fetch(self, rows: list[int]) -> Items:
        try:
            return fetch(self.source, rows)
        except Exception:
            for row in rows:
                try:
                    self.source[row]
                except Exception as error:
                    path = "".join(f" ({path})" for path in file_paths(self.source, [row]) or ())
                    raise SampleError(
                        f"Could not read sample {row}{path}: {type(error).__name__}: {error}"
                    ) from error
            raise


def _nothing(items: Items) -> None:
    return None


def _unchanged(batch: Any) -> Any:
    return batch
