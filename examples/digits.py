"""What the examples share: scikit-learn's digits with 40% wrong training labels, and a network."""

import argparse
from collections.abc import Callable

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

TRAINING_SAMPLES = 1400


def with_noise(labels: torch.Tensor, share: float, classes: int = 10) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    wrong = torch.rand(len(labels), generator=generator) < share
    shift = torch.randint(1, classes, labels.shape, generator=generator)
    return torch.where(wrong, (labels + shift) % classes, labels)


def datasets() -> tuple[TensorDataset, TensorDataset]:
    """The noisy training set and the clean test set."""
    digits = load_digits()
    order = torch.randperm(len(digits.target), generator=torch.Generator().manual_seed(0))
    images, labels = torch.tensor(digits.images).float() / 16, torch.tensor(digits.target)
    train, test = order[:TRAINING_SAMPLES], order[TRAINING_SAMPLES:]
    noisy = with_noise(labels[train], 0.4)
    return TensorDataset(images[train], noisy), TensorDataset(images[test], labels[test])


def network(pixels: int = 64) -> nn.Module:
    torch.manual_seed(0)
    hidden = [nn.Linear(pixels, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(128, 10))


def optimizer_for(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), 3e-3)


@torch.no_grad()
def accuracy(model: nn.Module, test_set: TensorDataset) -> float:
    images, labels = test_set.tensors
    return (model.cpu().eval()(images).argmax(dim=1) == labels).float().mean().item()


def compare(train: Callable[[bool, int], float], epochs: int = 40, show: bool = True) -> None:
    """Print the test accuracy of ``train(filtered, epochs)`` without and with the filter."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=epochs)
    epochs = parser.parse_known_args()[0].epochs
    without, with_filter = train(False, epochs), train(True, epochs)
    if show:
        print(f"Test accuracy without the filter: {without:.1%}")
        print(f"Test accuracy with the filter:    {with_filter:.1%}")
