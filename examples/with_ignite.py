"""Ignite: wrap the dataset, and attach the filter to the engine."""

from ignite.engine import create_supervised_trainer
from torch import nn
from torch.utils.data import DataLoader

import digits
import noisyfilter as nf
from noisyfilter.ignite import attach


def train(filtered: bool, epochs: int) -> float:
    (train_set, test_set), model = digits.datasets(), digits.network()
    loader = DataLoader(nf.FilteredDataset(train_set), 64, shuffle=True)
    engine = create_supervised_trainer(model, digits.optimizer_for(model), nn.CrossEntropyLoss())
    if filtered:
        attach(engine, nf.NoiseFilter(loader, model))
    engine.run(loader, max_epochs=epochs)
    return digits.accuracy(model, test_set)


if __name__ == "__main__":
    digits.compare(train)
