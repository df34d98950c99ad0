"""The two small convolutional networks of the training benchmarks, and the training loop."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from data import load

TRAINING_SAMPLES = 20_000
MEANS, SPREADS = {"fashion": 0.286, "cifar10": 0.473}, {"fashion": 0.353, "cifar10": 0.252}


def fashion_network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 256), nn.ReLU(), nn.Linear(256, 10)),
    )


def cifar_network() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *(*block(3, 32), nn.MaxPool2d(2)),
        *(*block(32, 64), nn.MaxPool2d(2)),
        *(*block(64, 64), *block(64, 128), nn.MaxPool2d(2)),
        *(*block(128, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)),
    )


def network(name: str, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = fashion_network() if name == "fashion" else cifar_network()
    return model.to(memory_format=torch.channels_last)


def images(root: Path, name: str, train: bool = True) -> tuple[torch.Tensor, np.ndarray]:
    """Normalised images, channels first, and their true labels."""
    x, y = load(root, name, train)
    pixels = (torch.from_numpy(x[:TRAINING_SAMPLES]) / 255 - MEANS[name]) / SPREADS[name]
    pixels = pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2).contiguous()
    return pixels, y[:TRAINING_SAMPLES]


def flip(batch: torch.Tensor) -> torch.Tensor:
    return torch.where(torch.rand(len(batch), 1, 1, 1) < 0.5, batch.flip(-1), batch)


def shift_and_flip(batch: torch.Tensor) -> torch.Tensor:
    size = batch.shape[-1]
    top, left = torch.randint(0, 9, (2,)).tolist()
    batch = nn.functional.pad(batch, (4, 4, 4, 4), mode="reflect")
    return flip(batch[..., top : top + size, left : left + size])


AUGMENTATIONS = {"none": nn.Identity(), "flip": flip, "shift+flip": shift_and_flip}


def fit(
    model: nn.Module,
    loader: DataLoader,
    epochs: int,
    before_epoch: Callable[[int], object] | None = None,
    *,
    augment: Callable[[torch.Tensor], torch.Tensor],
    rate: float = 3e-3,
    bfloat16: bool = False,
    loss: Callable[..., torch.Tensor] = nn.functional.cross_entropy,
) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * len(loader))
    for epoch in range(epochs):
        with torch.autocast("cpu", enabled=bfloat16, cache_enabled=False):
            if before_epoch:
                before_epoch(epoch)
        for batch, labels in loader:
            with torch.autocast("cpu", enabled=bfloat16):
                logits = model(augment(batch))
            optimizer.zero_grad()
            loss(logits.float(), labels).backward()
            optimizer.step()
            schedule.step()


@torch.no_grad()
def accuracy(model: nn.Module, x: torch.Tensor, y: np.ndarray) -> float:
    model.eval()
    return float((torch.cat([model(part).argmax(1) for part in x.split(500)]).numpy() == y).mean())
