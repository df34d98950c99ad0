"""Yang and Whinston's convolutional autoencoder."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log10

import torch
from torch import nn

from noisyfilter.data.pixels import PixelRange
from noisyfilter.embed.contract import Embedder, Embedding, Pass
from noisyfilter.runtime.checks import check_count
from noisyfilter.runtime.console import progress

CHANNELS, STRIDES, HIDDEN = (16, 32, 32, 64, 64), (2, 1, 2, 1, 2), 256
BATCH_SIZE, LEARNING_RATE = 128, 2e-3
KL_WEIGHT, L1_WEIGHT, L2_WEIGHT = 0.3, 1e-5, 1e-4
MIN_LATENT_TO_NORMALISE = 8
MAX_IMAGE_VALUES = 3 * 64 * 64
# The training images are held in memory, so a large dataset is sampled.
MAX_TRAINING_VALUES = 1 << 26


@dataclass(frozen=True)
class CAE(Embedder):
    """Trains a convolutional autoencoder once, and embeds with its latent mean at unit length.

    The result's ``embedding`` gives the reconstruction's PSNR. From Yang and Whinston, with the
    standard Gaussian KL term.

    Args:
        latent: The number of features.
        epochs: Passes over the images.
    """

    latent: int = 24
    epochs: int = 10

    def __post_init__(self) -> None:
        check_count("latent", self.latent)
        check_count("epochs", self.epochs)

    def embed(self, job: Pass) -> Embedding:
        stack = job.stack(MAX_IMAGE_VALUES)
        if not stack.is_image:
            raise ValueError(
                f"CAE embeds images, got inputs of {stack.shape[0]} values in a row. Reshape them "
                "to (height, width) or (channels, height, width), or use embed=PCA()."
            )
        network = Autoencoder(stack.shape, self.latent).to(job.device)
        if not (weights := job.weights):
            count = MAX_TRAINING_VALUES // torch.Size(stack.shape).numel()
            images = job.samples.read(job.rows[job.sample(count)], stack)
            weights = job.samples.team.lead(lambda: self._trained(network, images))
        network.load_state_dict({key: weights[f"cae.{key}"] for key in network.state_dict()})
        pixels = PixelRange(weights["cae.low"], weights["cae.high"])
        features = job.samples.map(
            lambda batch: network.encode(pixels(batch.to(job.device)))[0], job.rows, stack
        )
        name = f"an autoencoder (PSNR {weights['cae.psnr']:.1f} dB)"
        return Embedding(directions(features), name, weights=weights)

    def _trained(self, network: Autoencoder, images: torch.Tensor) -> dict[str, torch.Tensor]:
        pixels = PixelRange.of(images)
        for _ in train(network, images, pixels, self.epochs):
            pass
        quality = torch.tensor(psnr(network, images, pixels))
        state = {**network.state_dict(), "low": pixels.low, "high": pixels.high, "psnr": quality}
        return {f"cae.{key}": value.cpu() for key, value in state.items()}


def directions(means: torch.Tensor) -> torch.Tensor:
    """Latent means at unit distance from their centre.

    Plain images of every class crowd the centre, where DBSCAN would take them all for core points.
    """
    if means.shape[1] < MIN_LATENT_TO_NORMALISE:
        return means
    return nn.functional.normalize(means - means.mean(dim=0))


class Autoencoder(nn.Module):
    """Five convolutions and two dense layers down; one dense layer and five transposed ones up."""

    def __init__(self, shape: tuple[int, ...], latent: int) -> None:
        super().__init__()
        channels, height, width = shape
        down: list[nn.Module] = []
        up: list[nn.Module] = []
        for outputs, stride in zip(CHANNELS, STRIDES, strict=True):
            lost = ((height - 1) % stride, (width - 1) % stride)
            down += [nn.Conv2d(channels, outputs, 3, stride, 1), nn.LeakyReLU(0.1)]
            up[:0] = [nn.LeakyReLU(0.1), nn.ConvTranspose2d(outputs, channels, 3, stride, 1, lost)]
            channels, height, width = outputs, -(-height // stride), -(-width // stride)
        size = channels * height * width
        dense = [nn.Linear(size, HIDDEN), nn.LeakyReLU(0.1), nn.Linear(HIDDEN, 2 * latent)]
        self.encoder = nn.Sequential(*down, nn.Flatten(), *dense)
        self.decoder = nn.Sequential(
            nn.Linear(latent, size), nn.Unflatten(1, (channels, height, width)), *up
        )
        self.to(memory_format=torch.channels_last)

    def encode(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        return mean, log_variance.clamp(-20, 10)

    def loss(self, images: torch.Tensor) -> torch.Tensor:
        mean, log_variance = self.encode(images)
        code = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        error: torch.Tensor = (self.decoder(code) - images).square().sum()
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        weights = torch.cat([p.flatten() for p in self.parameters() if p.ndim > 1])
        penalty = L1_WEIGHT * weights.abs().sum() + L2_WEIGHT * weights.square().sum()
        return (error + KL_WEIGHT * divergence) / len(images) + penalty


def train(
    network: Autoencoder, images: torch.Tensor, pixels: PixelRange, epochs: int
) -> Iterator[int]:
    """Train, and yield the number of each finished epoch."""
    device = next(network.parameters()).device
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, foreach=True)
    for epoch in progress(range(1, epochs + 1), "Training the autoencoder"):
        for rows in torch.randperm(len(images)).split(BATCH_SIZE):
            optimizer.zero_grad()
            with torch.enable_grad():
                network.loss(pixels(images[rows].to(device))).backward()
            optimizer.step()
        yield epoch


@torch.no_grad()
def psnr(network: Autoencoder, images: torch.Tensor, pixels: PixelRange) -> float:
    """The peak signal-to-noise ratio of the reconstructions of up to 4,096 images, in dB."""
    device = next(network.parameters()).device
    images = images[:: -(-len(images) // 4096)]
    error = 0.0
    for batch in images.split(BATCH_SIZE):
        batch = pixels(batch.to(device))
        error += float(
            (network.decoder(network.encode(batch)[0]).clamp(0, 1) - batch).square().sum()
        )
    return -10 * log10(max(error / images.numel(), 1e-10))
