"""A plain PyTorch loop, with and without the filter. Needs no download."""

from torch import nn
from torch.utils.data import DataLoader

import digits
import noisyfilter as nf


def train(filtered: bool, epochs: int) -> float:
    (train_set, test_set), model = digits.datasets(), digits.network()
    train_set = nf.FilteredDataset(train_set)  # 1. Wrap.
    loader = DataLoader(train_set, batch_size=64, shuffle=True)
    cleaner = nf.NoiseFilter(loader, model)  # 2. Add the callback.
    optimizer = digits.optimizer_for(model)
    for epoch in range(epochs):
        if filtered:
            cleaner.step(epoch)  # 3. Filter before each epoch.
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    return digits.accuracy(model, test_set)


if __name__ == "__main__":
    digits.compare(train)
