"""torchvision's MNIST with 30% wrong labels, read by two persistent workers.

Downloads MNIST to --data unless it is there, and writes the report page beside it.
"""

import argparse
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, transforms

import digits
import noisyfilter as nf


def train(filtered: bool, epochs: int) -> float:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, default=Path("data"))
    folder = parser.parse_known_args()[0].data
    train_set = datasets.MNIST(folder, transform=transforms.ToTensor(), download=True)
    truth, train_set.targets = train_set.targets, digits.with_noise(train_set.targets, 0.3)

    model = digits.network(28 * 28)
    train_set = nf.FilteredDataset(train_set)
    loader = DataLoader(train_set, 128, shuffle=True, num_workers=2, persistent_workers=True)
    cleaner = nf.NoiseFilter(loader, model)
    optimizer = digits.optimizer_for(model)
    for epoch in range(epochs):
        if filtered:
            cleaner.step(epoch)
        if filtered and epoch == 0:
            keep, labels = cleaner.result.keep, cleaner.result.labels
            right = (labels == truth.numpy())[keep].mean()
            print(f"First epoch: {keep.mean():.1%} of the samples, {right:.1%} of labels right.")
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    if filtered:
        cleaner.result.to_html(folder / "mnist-labels.html")

    test = datasets.MNIST(folder, train=False, download=True)
    return digits.accuracy(model, TensorDataset(test.data.to(torch.float32) / 255, test.targets))


if __name__ == "__main__":
    digits.compare(train, epochs=5)
