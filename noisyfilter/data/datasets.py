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
from noisyfilter.data.items import LabelKey, fetch, label_of
from noisyfilter.data.names import class_names, file_paths
from noisyfilter.data.samples import Prepare, Samples
from noisyfilter.data.targets.classes import Classes, as_numpy, check_are_classes
from noisyfilter.data.tensors import Stack, UnreadableInputError
from noisyfilter.runtime.distributed import Team
from noisyfilter.runtime.isolation import own_randomness

# Below this many rows, starting workers costs more than they save.
ROWS_FOR_WORKERS = 1024


class SampleError(RuntimeError):
    """The dataset could not serve a sample."""


class DatasetSamples(Samples):
    """Inputs from ``view`` if there is one, and labels always from ``dataset``."""

    def __init__(
        self, dataset: Any, label: LabelKey, loader: Any, *, view: Any = None, seed: int = 0
    ) -> None:
        if view is not None and len(view) != len(dataset):
            raise ValueError(
                f"view must hold the same samples as the wrapped dataset, got {len(view)} samples "
                f"against {len(dataset)}."
            )
        self._dataset, self._label, self._loader, self._seed = dataset, label, loader, seed
        self._view = dataset if view is None else view
        self._seen: dict[int, Any] = {}
        self._labels: Classes | None = None
        batch_size = getattr(loader.batch_sampler, "batch_size", None)
        self.batch_size = batch_size or loader.batch_size or 32
        self._collate = default_collate if loader.batch_sampler is None else loader.collate_fn

    def __len__(self) -> int:
        return len(self._dataset)

    def labels(self) -> Classes:
        if self._labels is None:
            labels = self.given(np.arange(len(self)))
            check_are_classes(labels)
            self._labels = labels
            self._seen.clear()
        return self._labels

    def given(self, rows: np.ndarray) -> Classes:
        if self._labels is not None:
            return super().given(rows)
        # Labels come with every read, so those of embedded rows cost nothing more.
        wanted = rows.tolist()
        self._pool_labels(wanted)
        unseen = np.array([row for row in wanted if row not in self._seen], np.int64)
        if len(unseen):
            chunks = self.team.share(self._chunks(unseen, self.batch_size))
            for _ in self._read(self._dataset, chunks, _nothing):
                pass
            self._pool_labels(wanted)
        return Classes.read([self._seen[row] for row in wanted])

    def check_labels(self) -> None:
        """Labels come free with the features. Read them first only if they look like ids."""
        if self._labels is None and len(self) and self._look_like_ids():
            self.labels()

    def _look_like_ids(self) -> bool:
        shuffled = np.random.default_rng(0).permutation(len(self))
        # The second sample is large enough for classes of two to show some repeats.
        samples = (self.given(shuffled[:size]) for size in (32, 4 * isqrt(len(self))))
        return all(len(some.classes) > 0.9 * len(some) for some in samples)

    def join(self, world: Team, rows: np.ndarray) -> np.ndarray:
        """Check a few labels, and team up with the other ranks if they hold the same data.

        Returns the rows that the team trains on. A rank with a shard of its own works alone.
        """
        self.team = Team()
        if not len(self):
            return rows
        some = np.unique(np.random.default_rng(0).integers(len(self), size=16))
        labels = Classes.read(_Chunks(self._dataset, self._label, [some], _nothing, 0)[0][0])
        if world.size == 1:
            return rows
        inputs = _Chunks(self._view, self._label, [some], Prepared(self._label, list), 0)[0][1]
        try:
            content = Stack.like(inputs)(inputs).double().sum().item()
        except UnreadableInputError:
            content = None
        marks = world.exchange(repr((len(self), labels.given.tolist(), content)))
        if len(set(marks)) > 1:
            return rows
        self.team = world
        return np.unique(np.concatenate(world.exchange(rows)))

    def collates_like(self, loader: Any) -> bool:
        return bool(loader.collate_fn == self._loader.collate_fn)

    def inputs(self, rows: np.ndarray) -> Sequence[Any]:
        convert = Prepared(self._label, list)
        return _Chunks(self._view, self._label, [rows], convert, self._seed)[0][1]

    def names(self, rows: np.ndarray) -> list[str] | None:
        return file_paths(self._dataset, rows.tolist())

    def class_names(self) -> Sequence[str] | None:
        return class_names(self._dataset, self._label)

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
        return Collated.unmixed(self._label, self._collate, lambda: reader[0][1])

    def _read(self, source: Any, chunks: Sequence[np.ndarray], convert: Prepare) -> Iterator[Any]:
        reader = _Chunks(source, self._label, chunks, convert, self._seed)
        batches: Any = (reader[index] for index in range(len(reader)))
        if self._loader.num_workers and sum(map(len, chunks)) >= ROWS_FOR_WORKERS:
            batches = DataLoader(
                reader,
                batch_size=None,
                collate_fn=_unchanged,
                num_workers=self._loader.num_workers,
                multiprocessing_context=self._loader.multiprocessing_context,
                worker_init_fn=self._loader.worker_init_fn,
                generator=torch.Generator(),
            )
        for (labels, batch), chunk in zip(batches, chunks, strict=True):
            if self._labels is None and source is self._dataset:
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
            # A tensor sent from a worker holds a file descriptor open; a NumPy value does not.
            labels = [as_numpy(label_of(item, self.label)) for item in items]
            return labels, self.convert(items)

    def _fetch(self, rows: list[int]) -> list[Any]:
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


def _nothing(items: list[Any]) -> None:
    return None


def _unchanged(batch: Any) -> Any:
    return batch
