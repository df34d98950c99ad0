"""What a loader says about the training data: the wrapper inside it, and which rows it draws."""

import copy
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data

from noisyfilter.runtime.isolation import own_randomness
from noisyfilter.training.dataset import FilteredDataset

# Epochs of an unknown sampler to watch before taking its rows as known.
SAMPLER_EPOCHS = 20


def training_rows(loader: Any) -> tuple[FilteredDataset, np.ndarray]:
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
    rows = _drawn_by(sampler, [*layers, dataset.dataset])
    for subset in layers[:-1]:
        rows = np.asarray(subset.indices, np.int64)[rows]
    return dataset, np.unique(np.arange(len(dataset))[rows])


def _drawn_by(sampler: Any, datasets: list[Any]) -> np.ndarray:
    kind = type(sampler)
    if kind in (data.RandomSampler, data.SequentialSampler):
        return np.arange(len(sampler.data_source))
    if kind is data.DistributedSampler:
        return np.arange(len(sampler.dataset))
    if kind is data.SubsetRandomSampler:
        return np.asarray(sampler.indices, np.int64)
    if kind is data.WeightedRandomSampler:
        return np.flatnonzero(sampler.weights.cpu().numpy())
    if kind is data.BatchSampler:
        return _drawn_by(sampler.sampler, datasets)
    if kind.__name__ == "BatchSamplerShard":  # Accelerate
        return _drawn_by(sampler.batch_sampler, datasets)
    if kind.__name__ == "DistributedSamplerWrapper":  # Lightning
        return _drawn_by(sampler.dataset._sampler, datasets)
    return _watch(sampler, datasets)


def _watch(sampler: Any, datasets: list[Any]) -> np.ndarray:
    """Run a copy of the sampler: guessing its rows could pull validation data into training."""
    sampler = copy.deepcopy(sampler, {id(dataset): dataset for dataset in datasets})
    drawn = np.zeros(len(datasets[0]), bool)
    with own_randomness(0):
        for epoch in range(SAMPLER_EPOCHS):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
            known = drawn.sum()
            steps = list(islice(sampler, len(drawn)))  # Some samplers never end.
            if steps and np.ndim(steps[0]):
                steps = [index for batch in steps for index in batch]
            drawn[torch.tensor(steps, dtype=torch.int64).numpy()] = True
            if drawn.all() or drawn.sum() == known:
                break
    return np.flatnonzero(drawn)
