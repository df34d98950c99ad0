"""A kernel ridge classifier whose prediction for a sample never uses that sample's label."""

from collections.abc import Iterator

import torch

from noisyfilter.runtime.devices import dots, tiles
from noisyfilter.runtime.isolation import shuffled_rows

MAX_LANDMARKS = 1024
FIT_ROWS, FIT_ROWS_PER_CLASS = 65_536, 256
FEW_CLASSES = 30
PENALTIES = torch.logspace(-3, 2.5, 12, dtype=torch.float64, device="cpu")


def probe_scores(
    features: torch.Tensor, labels: torch.Tensor, seed: int, landmarks: int = MAX_LANDMARKS
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Ridge regression from Gaussian similarities with landmarks to one-hot labels.

    Yields tiles of rows, each with its (rows, classes) leave-one-out scores.
    """
    classes, device = int(labels.max()) + 1, features.device
    fitted = shuffled_rows(len(features), seed, device)[
        : max(FIT_ROWS, FIT_ROWS_PER_CLASS * classes)
    ]
    kernel = Kernel(features[fitted[: min(landmarks, max(len(features) // 2, 256))]])
    whole = kernel(features) if len(tiles(len(features), kernel.width, device)) == 1 else None

    def similarities(rows: slice | torch.Tensor) -> torch.Tensor:
        return kernel(features[rows]) if whole is None else whole[rows]

    sums, gram = (features.new_zeros(size, kernel.width) for size in (classes, kernel.width))
    for tile in tiles(len(fitted), 2 * kernel.width, device):
        values = similarities(fitted[tile])
        sums.index_add_(0, labels[fitted[tile]], values)
        columns = values.T.contiguous()
        for start in range(0, kernel.width, 256):  # The decomposition reads one triangle only.
            block = slice(start, start + 256)
            gram[start:, block] += dots(columns[start:], columns[block])
    prior = torch.bincount(labels[fitted], minlength=classes) / len(fitted)
    sums -= prior[:, None] * sums.sum(dim=0)
    basis = _ridge_basis(gram, sums, prior, len(fitted))
    weights = sums @ basis.T @ basis
    is_fitted = torch.zeros_like(labels, dtype=torch.bool).index_fill_(0, fitted, True)

    def scores(rows: slice | torch.Tensor) -> torch.Tensor:
        values, inside = similarities(rows), is_fitted[rows]
        # The share of a sample's prediction that its own label makes up.
        leverage = values.new_zeros(len(values), 1)
        projected = dots(values if inside.all() else values[inside], basis)
        leverage[inside] = torch.linalg.vector_norm(projected, dim=1, keepdim=True).square()
        predicted = dots(values, weights).addcmul_(leverage, prior)
        predicted.scatter_add_(1, labels[rows, None], -leverage)
        return predicted.div_((1 - leverage).clamp(min=0.01))

    gain = 1.0
    if classes > FEW_CLASSES:
        # Among many classes, least squares ranks well but stays near zero. Scaled so that its
        # best guess claims its true hit rate, it can stand beside the votes.
        checked = fitted[-kernel.width :]  # The first ones are the landmarks.
        best = scores(checked).max(dim=1)
        hits = (best.indices == labels[checked]).float().mean()
        gain = max(1.0, float(hits / best.values.mean().clamp(min=1e-3)))
    for rows in tiles(len(labels), 2 * kernel.width + 3 * classes, device, at_least=256):
        yield rows, scores(rows).mul_(gain).add_(prior)


class Kernel:
    """Gaussian similarity to the landmarks, about zero on average."""

    def __init__(self, landmarks: torch.Tensor) -> None:
        self.width = len(landmarks)
        spread = (landmarks - landmarks.median(dim=0).values).square().sum(dim=1)
        # Capped, so that one far outlier cannot flatten the kernel for everyone.
        spread = spread.clamp(max=4 * spread.quantile(0.9)).mean()
        self._scale = spread.rsqrt() if spread > 1e-30 else 1.0
        scaled = landmarks * self._scale
        norms = scaled.square().sum(dim=1, keepdim=True)
        # With two more columns, one product gives the negative squared distances.
        self._landmarks = torch.cat([2 * scaled, -norms, -torch.ones_like(norms)], dim=1)
        self._mean = torch.zeros_like(norms[:, 0])
        self._mean = self(landmarks).mean(dim=0)

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        scaled = features * self._scale
        norms = scaled.square().sum(dim=1, keepdim=True)
        exponent = dots(torch.cat([scaled, torch.ones_like(norms), norms], dim=1), self._landmarks)
        # The lower bound keeps denormal numbers, which are slow, out of the products.
        return exponent.clamp_(-30, 0).exp_().sub_(self._mean)


def _ridge_basis(
    gram: torch.Tensor, sums: torch.Tensor, prior: torch.Tensor, rows: int
) -> torch.Tensor:
    """B with B' B = (gram + penalty)^-1, less the directions that the penalty silences."""
    spectrum, axes = torch.linalg.eigh(gram.cpu().double())
    rounding = -2 * spectrum.min().clamp(max=0)
    spectrum, axes = spectrum.clamp(min=0), axes.float().to(gram.device)

    # Generalised cross-validation picks the penalty, from the spectrum alone.
    inverse = 1 / (spectrum + PENALTIES[:, None].clamp(min=rounding))
    shrink = spectrum * inverse
    explained = (inverse * (2 - shrink)) @ (sums @ axes).square().sum(dim=0).cpu().double()
    residual = rows * (1 - float(prior.square().sum())) - explained
    freedom = rows - shrink.sum(dim=1)
    # A fit that all but interpolates has no residual left to judge it by.
    best = torch.where(freedom > rows / 4, residual / freedom**2, torch.inf).argmin()

    useful = (shrink[best] > 0.02).to(gram.device)
    return (axes * inverse[best].sqrt().float().to(gram.device)).T[useful]
