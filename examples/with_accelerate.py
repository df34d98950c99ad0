"""Accelerate: make the filter from the prepared loader and model."""

from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader

import digits
import noisyfilter as nf


def train(filtered: bool, epochs: int) -> float:
    (train_set, test_set), model = digits.datasets(), digits.network()
    loader = DataLoader(nf.FilteredDataset(train_set), 64, shuffle=True)
    accelerator = Accelerator()
    model, optimizer, loader = accelerator.prepare(model, digits.optimizer_for(model), loader)
    cleaner = nf.NoiseFilter(loader, model)
    accelerator.register_for_checkpointing(cleaner)
    for epoch in range(epochs):
        if filtered:
            cleaner.step(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            accelerator.backward(nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
    return digits.accuracy(accelerator.unwrap_model(model), test_set)


if __name__ == "__main__":
    digits.compare(train)
