"""Ways to prepare raw numbers so that distances between them mean something."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.nn import functional

from noisyfilter.embed.pca import flat, origin_of, shifted
from noisyfilter.runtime.devices import largest_magnitude

# Scaling rows to unit length throws away too much of a narrow table.
MIN_WIDTH_TO_NORMALISE = 16
EDGE_DIRECTIONS, EDGE_GRID = 8, 7
PIXEL_GRID = 14


@dataclass(frozen=True)
class View:
    """A function from a stacked batch to a matrix. Shifting or scaling the data leaves it alone."""

    name: str
    apply: Callable[[torch.Tensor], torch.Tensor]


def candidate_views(sample: torch.Tensor, device: torch.device) -> Iterator[View]:
    """The views that could suit this data, the plainest first."""
    origin = origin_of(flat(sample))
    matrix = shifted(sample, origin, device)
    unit = 1 / (largest_magnitude(matrix.coalesce().values() if matrix.is_sparse else matrix) or 1)

    def scaled(moved: torch.Tensor) -> torch.Tensor:
        return moved * unit if moved.is_sparse else moved.mul_(unit)

    def plain(batch: torch.Tensor) -> torch.Tensor:
        return scaled(shifted(batch, origin, device))

    def root(batch: torch.Tensor) -> torch.Tensor:
        return _root(plain(batch))

    matrix = scaled(matrix)
    mean, spread = _moments(matrix)
    varying = spread[spread > 0]
    uneven = len(varying) > 1 and bool(varying.max() > 3 * varying.quantile(0.1))
    wide = matrix.shape[1] >= MIN_WIDTH_TO_NORMALISE
    is_image = sample.ndim == 4 and min(sample.shape[2:]) >= 8
    # Counts, amounts and pixels pile up near their lowest value and have a long tail.
    skewed = matrix.is_sparse or bool((mean < 1.5 * spread).sum() > len(varying) / 4)

    if uneven and not is_image:
        inverse = _inverse(spread)
        yield View("standardised", lambda batch: plain(batch) * inverse)
    yield View("centred", plain)
    if wide and not matrix.is_sparse and not is_image:
        yield View("normalised", lambda batch: _unit_rows(plain(batch).sub_(mean)))
    if skewed and wide:
        yield View("square-rooted and normalised", lambda batch: _unit_rows(root(batch)))
    if skewed and not is_image:
        root_inverse = _inverse(_moments(_root(matrix))[1])
        yield View("square-rooted and standardised", lambda batch: root(batch) * root_inverse)
    if is_image:
        yield _edge_view(sample, device)


def spread_of(matrix: torch.Tensor) -> float:
    """A typical distance from the centre."""
    distances = torch.linalg.vector_norm(matrix - matrix.mean(dim=0), dim=1)
    return float(distances.median() or distances.max() or 1)


def _moments(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mean = matrix.sum(dim=0).to_dense() / len(matrix)
    if matrix.is_sparse:
        squares = matrix.square().sum(dim=0).to_dense() / len(matrix)
        return mean, (squares - mean.square()).clamp(min=0).sqrt()
    squares = (matrix - mean).square_()
    spread = squares.mean(dim=0).sqrt()
    if matrix.shape[1] <= 256 and len(matrix) >= 100:
        # One wild value would otherwise flatten its whole column.
        ends = len(matrix) // 100
        low = matrix.topk(ends + 1, dim=0, largest=False).values[-1]
        trimmed = matrix.clamp(low, matrix.topk(ends + 1, dim=0).values[-1]).std(dim=0)
        spread = torch.where(trimmed > 0, spread.clamp(max=2 * trimmed), spread)
    return mean, spread


def _inverse(spread: torch.Tensor) -> torch.Tensor:
    return torch.where(spread > 0, 1 / spread, 0)


def _root(matrix: torch.Tensor) -> torch.Tensor:
    return matrix.abs().sqrt() * matrix.sign()


def _unit_rows(matrix: torch.Tensor) -> torch.Tensor:
    """In place, if it is dense."""
    if matrix.is_sparse:
        return matrix * _inverse(matrix.square().sum(dim=1).to_dense().sqrt())[:, None]
    return matrix.mul_(_inverse(torch.linalg.vector_norm(matrix, dim=1, keepdim=True)))


def _edge_view(sample: torch.Tensor, device: torch.device) -> View:
    """Where the edges are and which way they face, beside a thumbnail at half the weight."""
    darkest = float(sample.min())

    def parts(batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        images = batch.to(device).float() - darkest
        grid = [min(side, PIXEL_GRID) for side in images.shape[2:]]
        thumbnail = _root(_pool(images, grid).flatten(1))
        return _unit_rows(_edge_histograms(images.mean(dim=1))), thumbnail

    edges, thumbnail = parts(sample[:512])
    weight = 0.5 * spread_of(edges) / spread_of(thumbnail)

    def apply(batch: torch.Tensor) -> torch.Tensor:
        pieces = [parts(piece) for piece in batch.split(128)]
        return torch.cat([torch.cat([edges, weight * pixels], dim=1) for edges, pixels in pieces])

    return View("edge directions", apply)


def _edge_histograms(grey: torch.Tensor) -> torch.Tensor:
    padded = functional.pad(grey[:, None], (1, 1, 1, 1), mode="replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    gradients = torch.cat([across, down, (across.square() + down.square()).sqrt()], dim=1)
    angles = torch.arange(EDGE_DIRECTIONS, device=grey.device) * (2 * torch.pi / EDGE_DIRECTIONS)
    # Each direction answers to the gradients within about 45 degrees of it.
    tuning = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, -0.7)], dim=1)
    responses = (tuning @ gradients.flatten(2)).relu_().unflatten(2, grey.shape[1:])
    return (
        _pool(responses, [min(side // 2, EDGE_GRID) for side in grey.shape[1:]]).flatten(1).sqrt()
    )


def _pool(images: torch.Tensor, grid: list[int]) -> torch.Tensor:
    """Adaptive average pooling as two matrix products, which is several times faster."""
    down, across = (
        _averages(side, cells).to(images.device)
        for side, cells in zip(images.shape[2:], grid, strict=True)
    )
    return (down.T @ images @ across).mT


def _averages(side: int, cells: int) -> torch.Tensor:
    """(side, cells): each position's share in each cell that it overlaps."""
    position, cell = torch.arange(side)[:, None], torch.arange(cells)
    overlaps = (position * cells < (cell + 1) * side) & ((position + 1) * cells > cell * side)
    return overlaps / overlaps.sum(dim=0)
