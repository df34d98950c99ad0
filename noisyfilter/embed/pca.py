"""Principal components, fitted on a bounded sample and applied in batches."""

from dataclasses import dataclass
from math import prod

import torch

from noisyfilter.embed.contract import Embedder, Embedding, Pass
from noisyfilter.runtime.checks import check_count, check_number
from noisyfilter.runtime.devices import (
    add_lower_gram,
    dots,
    largest_magnitude,
    stage_device,
    with_room,
)
from noisyfilter.runtime.isolation import own_randomness

FIT_VALUES = 1 << 24
MIN_FIT_ROWS, MAX_FIT_ROWS = 1024, 32_768
# Beyond this many rows and columns, a randomised decomposition is faster.
EXACT_SIZE = 1024
MAX_COMPONENTS = 2048


@dataclass(frozen=True)
class PCA(Embedder):
    """Centred, unscaled principal components of the inputs, dense or sparse.

    Args:
        variance: The share of the variance to keep.
        components: The number of components to keep, in place of ``variance``.
    """

    variance: float = 0.974
    components: int | None = None

    def __post_init__(self) -> None:
        check_number("variance", self.variance, 1)
        if self.components is not None:
            check_count("components", self.components, high=MAX_COMPONENTS)

    def embed(self, job: Pass) -> Embedding:
        stack, weights, device = job.stack(), job.weights, stage_device(job.device)
        if not weights:
            sample = job.samples.read(job.rows[job.sample(fit_rows(stack.shape))], stack)
            origin = origin_of(flat(sample))
            matrix = shifted(sample, origin, with_room(job.device, 16 * FIT_VALUES))
            mean, axes = job.samples.team.lead(
                lambda: principal_axes(matrix, self.components, self.variance)
            )
            weights = {"pca.origin": origin, "pca.mean": mean, "pca.axes": axes}
        origin, mean, axes = (weights[f"pca.{part}"] for part in ("origin", "mean", "axes"))
        project = Projection(mean, axes).to(device)
        features = job.samples.map(
            lambda batch: project(shifted(batch, origin, device)), job.rows, stack
        )
        return Embedding(features, f"{axes.shape[1]} principal components", weights=weights)


@dataclass(frozen=True)
class Projection:
    """Without ``axes``, it only centres. A dense matrix is overwritten."""

    mean: torch.Tensor
    axes: torch.Tensor | None

    def to(self, device: torch.device) -> Projection:
        return Projection(self.mean.to(device), None if self.axes is None else self.axes.to(device))

    def __call__(self, matrix: torch.Tensor) -> torch.Tensor:
        if self.axes is None:
            return matrix.sub_(self.mean)
        if matrix.is_sparse:
            return matrix @ self.axes - self.mean @ self.axes
        return dots(matrix.sub_(self.mean), self.axes.T)


def fit_rows(shape: tuple[int, ...]) -> int:
    # Wide inputs are nearly always sparse, and take far less room than their width.
    return min(max(FIT_VALUES // min(prod(shape), 4096), MIN_FIT_ROWS), MAX_FIT_ROWS)


def flat(batch: torch.Tensor) -> torch.Tensor:
    return batch if batch.is_sparse else batch.reshape(len(batch), -1)


def origin_of(matrix: torch.Tensor) -> torch.Tensor:
    """Each column's lowest value. Taken off before a cast to float32, it saves the precision."""
    if matrix.is_sparse:
        return torch.zeros(matrix.shape[1], dtype=torch.float32)
    wide = matrix.dtype in (torch.float64, torch.int64, torch.int32)
    return matrix.amin(dim=0).cpu().to(torch.float64 if wide else torch.float32)


def shifted(batch: torch.Tensor, origin: torch.Tensor, device: torch.device) -> torch.Tensor:
    if batch.is_sparse:
        return batch.to(device)
    if origin.dtype != torch.float64:  # Not every device has that type.
        batch = batch.to(device)
    return (flat(batch) - origin.to(batch.device)).float().to(device)


def principal_axes(
    matrix: torch.Tensor, components: int | None, variance: float = 1.0
) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean (d,) and the leading axes (d, components), on the CPU."""
    mean = matrix.sum(dim=0).to_dense() / len(matrix)
    if matrix.is_sparse:
        total = matrix.square().sum() - len(matrix) * mean.square().sum()
    else:
        matrix = matrix - mean
        matrix /= max(largest_magnitude(matrix), 1e-30)
        total = torch.linalg.vector_norm(matrix, dim=1).square().sum()
    limit = min(*matrix.shape, MAX_COMPONENTS)
    rank = min(components or 256, limit)
    while True:
        spectrum, axes = _decompose(matrix, mean, rank)
        wanted = components or int((spectrum.cumsum(0) < variance * float(total)).sum()) + 1
        if wanted <= len(spectrum) or len(spectrum) >= limit:
            break
        rank = min(2 * rank, limit)
    axes = axes[:, : min(wanted, limit)].float().cpu()
    # A fixed sign makes the features the same for any order of the rows.
    signs = axes.gather(0, axes.abs().argmax(dim=0, keepdim=True)).sign()
    return mean.cpu(), axes * signs


def _decompose(
    matrix: torch.Tensor, mean: torch.Tensor, rank: int
) -> tuple[torch.Tensor, torch.Tensor]:
    rows, columns = matrix.shape
    if matrix.is_sparse or min(rows, columns) > max(EXACT_SIZE, 2 * rank):
        # The draws must not depend on what else this pass had to compute first.
        with own_randomness(0, matrix.device):
            _, singular, axes = torch.svd_lowrank(matrix, min(rank + 16, rows, columns), 3)
        if not matrix.is_sparse:
            return singular[:rank].square().cpu(), axes[:, :rank]
        # Centring would make the matrix dense. The centred axes lie among these and the mean.
        span = torch.linalg.qr(torch.cat([axes, mean[:, None]], dim=1)).Q
        spectrum, rotation = _decompose(matrix @ span - mean @ span, mean, span.shape[1])
        return spectrum[:rank], span @ rotation[:, :rank].to(span.device)
    tall = matrix if columns <= rows else matrix.T
    gram = add_lower_gram(matrix.new_zeros(tall.shape[1], tall.shape[1]), tall)
    spectrum, vectors = torch.linalg.eigh(gram.cpu().double())
    spectrum, vectors = spectrum.flip(0).clamp(min=0), vectors.flip(1).float()
    if columns <= rows:
        return spectrum, vectors
    axes = torch.nn.functional.normalize(matrix.T @ vectors.to(matrix.device), dim=0).cpu()
    return spectrum, axes * (spectrum > 1e-6 * spectrum[0])
