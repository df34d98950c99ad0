"""What a loader says about the training data: the wrapper inside it, and which rows it draws."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data

from noisyfilter.runtime.distributed import Team
from noisyfilter.runtime.isolation import own_randomness
from noisyfilter.runtime.storage import digest
from noisyfilter.training.dataset import FilteredDataset

# Epochs of an unknown sampler to watch before taking its rows as known.
SAMPLER_EPOCHS = 20
# The samplers whose rows can be read off them, and the attribute that says which.
_KNOWN = {
    data.RandomSampler: "data_source",
    data.SequentialSampler: "data_source",
    data.DistributedSampler: "dataset",
    data.SubsetRandomSampler: "indices",
    data.WeightedRandomSampler: "weights",
    data.BatchSampler: "sampler",
}


@dataclass(frozen=True)
class Split:
    """The rows that a loader can draw.

    Attributes:
        watched: Whether they were found by running its sampler, and may be just this rank's turn.
        dealt: Whether its sampler deals them out among the ranks.
        batched: Whether its sampler gives lists of rows.
    """

    rows: np.ndarray
    watched: bool = False
    dealt: bool = False
    batched: bool = False


def wrapper_and_split(loader: Any) -> tuple[FilteredDataset, Split]:
    """The loader's FilteredDataset, and the sorted rows of it that the loader can draw."""
    if not hasattr(loader, "dataset"):
        raise TypeError(f"NoiseFilter takes one training DataLoader, got {type(loader).__name__}.")
    layers = [loader.dataset]
    while isinstance(layers[-1], data.Subset):
        layers.append(layers[-1].dataset)
    dataset = layers[-1]
    if isinstance(dataset, data.IterableDataset):
        raise TypeError(
            "The loader reads an IterableDataset, which has no indices to keep decisions by. "
            "Use a map-style dataset, wrapped in FilteredDataset."
        )
    if not isinstance(dataset, FilteredDataset):
        raise TypeError(
            f"The loader reads a {type(dataset).__name__}, not a FilteredDataset. Build it from "
            "noisyfilter.FilteredDataset(dataset); only a Subset may come between the two."
        )
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    split = _drawn_by(sampler, [*layers, dataset.dataset])
    rows = split.rows
    for subset in layers[:-1]:
        rows = np.asarray(subset.indices, np.int64)[rows]
    return dataset, replace(split, rows=np.unique(np.arange(len(dataset))[rows]))


def epoch_size(loader: Any, batch_size: int | None, split: Split) -> int:
    """How many samples the loader serves in an epoch, or 0 if its epochs have no end."""
    try:
        batches = len(loader)
    except TypeError, NotImplementedError:
        return 0
    return batches * batch_size if batch_size else max(batches, len(split.rows))


def team_rows(split: Split, dataset: Any, world: Team, team: Team) -> np.ndarray:
    """The rows that the ``team`` of ranks with this dataset trains on.

    They must have one split, or shards of one. Else each would train on the others' validation.
    """
    taken = dataset.indices if split.dealt and isinstance(dataset, data.Subset) else []
    differ = len(set(world.exchange(digest(np.sort(np.asarray(taken, np.int64)).tobytes())))) > 1
    splits = team.exchange(split)
    rows = np.unique(np.concatenate([theirs.rows for theirs in splits]))
    sizes = [len(theirs.rows) for theirs in splits]
    are_shards = sum(sizes) == len(rows) and not any(theirs.dealt for theirs in splits)
    agree = min(sizes) == len(rows) or are_shards or any(theirs.watched for theirs in splits)
    if differ or not agree:
        raise ValueError(
            "The ranks have different training splits, so each would train on the others' "
            "validation rows. Seed the split alike on every rank, as in "
            "random_split(..., generator=torch.Generator().manual_seed(0))."
        )
    return rows


def _drawn_by(sampler: Any, datasets: list[Any]) -> Split:
    kind = type(sampler)
    if kind.__name__ == "BatchSamplerShard":  # Accelerate
        return replace(_drawn_by(sampler.batch_sampler, datasets), dealt=True)
    if kind.__name__ == "DistributedSamplerWrapper":  # Lightning
        return replace(_drawn_by(sampler.dataset._sampler, datasets), dealt=True)
    if isinstance(sampler, list | tuple | range | np.ndarray | torch.Tensor):
        return _as_split(list(sampler))
    bases = (base for base in _KNOWN if isinstance(sampler, base))
    base: Any = next((base for base in bases if hasattr(sampler, _KNOWN[base])), None)
    if base is None:
        return _watch(sampler, datasets, SAMPLER_EPOCHS)
    if kind.__iter__ is base.__iter__:
        return _declared(base, sampler, datasets)
    # A subclass may keep rows back. It has its base's rows only if it draws as its base does.
    drawn, declared = _watch(sampler, datasets, 1), _declared(base, sampler, datasets)
    if base is data.WeightedRandomSampler:
        as_base = bool(np.isin(drawn.rows, declared.rows).all())
    else:
        as_base = np.array_equal(drawn.rows, declared.rows) or np.array_equal(
            drawn.rows, _watch(sampler, datasets, 1, base.__iter__).rows
        )
    return declared if as_base else replace(drawn, dealt=declared.dealt)


def _declared(base: type, sampler: Any, datasets: list[Any]) -> Split:
    source = getattr(sampler, _KNOWN[base])
    if base is data.BatchSampler:
        return replace(_drawn_by(source, datasets), batched=True)
    if base is data.SubsetRandomSampler:
        return Split(np.asarray(source, np.int64))
    if base is data.WeightedRandomSampler:
        return Split(np.flatnonzero(torch.as_tensor(source).cpu().numpy()))
    return Split(np.arange(len(source)), dealt=base is data.DistributedSampler)


def _as_split(steps: list[Any]) -> Split:
    batched = bool(steps and np.ndim(steps[0]))
    rows = [index for batch in steps for index in batch] if batched else steps
    return Split(torch.tensor(rows, dtype=torch.int64, device="cpu").numpy(), batched=batched)


def _watch(
    sampler: Any, datasets: list[Any], epochs: int, start: Callable[[Any], Iterator[Any]] = iter
) -> Split:
    """Run a copy of the sampler: guessing its rows could pull validation data into training."""
    sampler = copy.deepcopy(sampler, {id(dataset): dataset for dataset in datasets})
    drawn = np.zeros(len(datasets[0]), bool)
    with own_randomness(0):
        for epoch in range(epochs):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
            known = drawn.sum()
            split = _as_split(list(islice(start(sampler), len(drawn))))  # Some samplers never end.
            drawn[split.rows] = True
            if drawn.all() or drawn.sum() == known:
                break
    return Split(np.flatnonzero(drawn), watched=True, batched=split.batched)
