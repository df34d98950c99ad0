"""The training runs of the benchmarks: data, network and settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler
from torch import nn

import networks
from data import corrupt, given_labels, load

TABLES = 12


@dataclass(frozen=True)
class Task:
    """``raw`` gives what cleanlab sees of the training samples."""

    x: torch.Tensor
    given: np.ndarray
    truth: np.ndarray
    test: tuple[torch.Tensor, np.ndarray]
    network: Callable[[], nn.Module]
    raw: Callable[[], np.ndarray]
    epochs: int
    batch: int = 128
    rate: float = 3e-3
    augmentation: str = "none"


def from_scratch(
    root: Path, seed: int, data: str, noise: str, epochs: int, augmentation: str = "none"
) -> list[Task]:
    x, truth = networks.images(root, data)
    given, test = given_labels(root, data, truth, noise, seed), networks.images(root, data, False)
    network = partial(networks.network, data, seed)

    def pixels() -> np.ndarray:
        return load(root, data)[0][: len(x)]

    return [Task(x, given, truth, test, network, pixels, epochs, augmentation=augmentation)]


def fine_tuning(root: Path, seed: int) -> list[Task]:
    import timm

    def enlarged(train: bool, count: int) -> tuple[torch.Tensor, np.ndarray]:
        x, y = networks.images(root, "cifar10", train)
        return nn.functional.interpolate(x[:count], 64, mode="bilinear"), y[:count]

    def network(classes: int = 10) -> nn.Module:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
        return model.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def features() -> np.ndarray:
        return torch.cat(list(map(network(0).eval(), x.split(250)))).numpy()

    (x, truth), test = enlarged(True, 3000), enlarged(False, 5000)
    given = given_labels(root, "cifar10", truth, "worst")
    return [Task(x, given, truth, test, network, features, 5, 64, 2e-3, "flip")]


def perceptron(*widths: int) -> nn.Module:
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in pairwise(widths)]
    return nn.Sequential(*sum(layers, ())[:-1])


def text_head(root: Path, seed: int) -> list[Task]:
    news = np.load(root / "noisyag_minilm.npz")
    x, x_test = (20 * torch.from_numpy(news[name]).float() for name in ("x", "x_test"))
    given, truth = (news[name].astype(np.int64) for name in ("given", "y"))
    network = partial(perceptron, x.shape[1], 256, 4)
    return [Task(x, given, truth, (x_test, news["y_test"]), network, x.numpy, 30)]


def tables(root: Path, seed: int) -> list[Task]:
    tasks = []
    for arrays in map(np.load, sorted(root.glob("panel/*.npz"))):
        classes, y = np.unique(arrays["y"], return_inverse=True)
        if len(y) >= 1000 and len(tasks) < TABLES:
            x = torch.from_numpy(StandardScaler().fit_transform(arrays["x"])).float()
            test, rows = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 3])
            given = corrupt(y, "sym", 0.25, seed)[rows]
            network = partial(perceptron, x.shape[1], 256, 256, len(classes))
            held_out = x[test], y[test]
            tasks.append(Task(x[rows], given, y[rows], held_out, network, x[rows].numpy, 60, 64))
    return tasks
