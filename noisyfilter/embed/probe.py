"""Ridge regression whose prediction for a sample never uses that sample's target."""

from collections.abc import Callable
from math import e, log2
from typing import Any, NamedTuple

import numpy as np
import torch

from noisyfilter.runtime.devices import add_lower_gram, dots, rough_products, take, tiles
from noisyfilter.runtime.isolation import shuffled_rows

MAX_LANDMARKS = 1024
FIT_ROWS, FIT_ROWS_PER_OUTPUT = 65_536, 64
# A focused fit draws the least clear rows FOCUS times as often as the clearest.
FOCUSED_ROWS, FOCUS = 24_576, 3
# Up to this many similarities are computed once and kept. Beyond it, a sample
# counts so little that rough products will do.
KEPT_VALUES = 1 << 24
# On large data, a leverage is taken from a sketch, to about a tenth of itself, unless it is high.
SKETCH_ROWS, HIGH_LEVERAGE = 256, 0.15
PENALTIES = torch.logspace(-3, 2.5, 12, dtype=torch.float64, device="cpu")

type Rows = slice | torch.Tensor


class Probe:
    """From Gaussian similarities with landmarks; or with no landmarks, from the features.

    ``clarity`` tells how plain some rows' targets are from their features alone. Large data is
    then fitted on fewer rows, among which the unclear ones abound.
    """

    def __init__(
        self,
        features: torch.Tensor,
        outputs: int,
        seed: int,
        landmarks: int = MAX_LANDMARKS,
        clarity: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> None:
        count, self._features = len(features), features
        self.order = order = shuffled_rows(count, seed, features.device)
        size = max(FOCUSED_ROWS if clarity else FIT_ROWS, FIT_ROWS_PER_OUTPUT * outputs)
        self.fitted = _focused(order, size, clarity) if clarity and count > size else order[:size]
        self.is_fitted = torch.zeros_like(order, dtype=torch.bool).index_fill_(0, self.fitted, True)
        self.expand: Kernel | Centred = (
            Kernel(features[order[: min(landmarks, max(count // 2, 256))]])
            if landmarks
            else Centred(take(features, self.fitted))
        )
        self.width = self.expand.width
        self.is_large = count * self.width > KEPT_VALUES
        self._whole = None if self.is_large else self.expand(features)
        self._spectrum: tuple[torch.Tensor, torch.Tensor] | None = None

    def fit(self, outputs: Any) -> Ridge:
        """``outputs`` is a sparse matrix with a row a sample."""
        device, fitted = self._features.device, self.fitted.sort().values
        known, sums = outputs[fitted.cpu().numpy()], np.zeros((outputs.shape[1], self.width), "f")
        gram, total = self._features.new_zeros(self.width, self.width), torch.zeros(())
        for tile in tiles(len(fitted), 2 * self.width, device):
            values = self.expanded(tile if len(fitted) == len(self.is_fitted) else fitted[tile])
            sums += known[tile].T @ values.cpu().numpy()
            total = total + values.sum(dim=0)
            if self._spectrum is None:
                with rough_products(self.is_large):
                    add_lower_gram(gram, values)
        # In float32 the small eigenvalues blur, and twice as many clean labels get flagged.
        self._spectrum = self._spectrum or torch.linalg.eigh(gram.cpu().double())
        mean = torch.from_numpy(known.sum(axis=0) / len(fitted)).to(gram)
        centred = torch.from_numpy(sums).to(device) - mean[:, None] * total
        variance = np.square(known.data, dtype=float).sum() - len(fitted) * float(mean @ mean)
        spectrum, axes = self._spectrum
        basis = _ridge_basis(spectrum, axes, centred, variance, len(fitted))
        # The rows of the basis are uncorrelated, so their sums keep lengths on average.
        places = torch.arange(len(basis), device=device) % SKETCH_ROWS
        sketch = basis.new_zeros(SKETCH_ROWS, self.width).index_add_(0, places, basis)
        return Ridge(self, outputs, mean, centred @ basis.T @ basis, basis, sketch)

    def expanded(self, rows: Rows) -> torch.Tensor:
        return (
            self.expand(take(self._features, rows))
            if self._whole is None
            else take(self._whole, rows)
        )


class Ridge(NamedTuple):
    """A fitted probe. It predicts how far each output lies above its ``mean``."""

    probe: Probe
    outputs: Any
    mean: torch.Tensor
    weights: torch.Tensor
    basis: torch.Tensor
    sketch: torch.Tensor

    def held_out(self, rows: Rows = slice(None)) -> torch.Tensor:
        values, inside = self.probe.expanded(rows), self.probe.is_fitted[rows]
        # The share of a sample's prediction that its own target makes up.
        leverage = values.new_zeros(len(values), 1)
        fitted = values if inside.all() else take(values, inside.nonzero()[:, 0])
        leverage[inside] = self._leverages(fitted)[:, None]
        predicted = dots(values, self.weights).addcmul_(leverage, self.mean)
        places, columns, own = entries(self.outputs, rows, values.device)
        predicted[places, columns] -= leverage[places, 0] * own
        return predicted.div_((1 - leverage).clamp(min=0.01))

    def _leverages(self, values: torch.Tensor) -> torch.Tensor:
        if not self.probe.is_large or len(self.basis) <= SKETCH_ROWS:
            return _squared_lengths(values, self.basis)
        with rough_products():
            leverages = _squared_lengths(values, self.sketch)
        high = (leverages > HIGH_LEVERAGE).nonzero()[:, 0]
        return leverages.index_put_((high,), _squared_lengths(take(values, high), self.basis))

    def of_others(self, features: torch.Tensor) -> torch.Tensor:
        return dots(self.probe.expand(features), self.weights)


def _focused(
    order: torch.Tensor, size: int, clarity: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """The draw ignores the targets, so the fit estimates the same function as one on all rows."""
    pool = order[: FOCUS * size]
    ranks = clarity(pool).argsort(stable=True).argsort() / len(pool)
    waits = torch.arange(len(pool), device=pool.device) * (ranks + 1 / (FOCUS - 1))
    return pool[waits.argsort(stable=True)[:size]]


def entries(
    matrix: Any, rows: Rows, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Of some rows of a sparse matrix: each entry's place among them, its column and its value."""
    part = matrix[rows if isinstance(rows, slice) else rows.cpu().numpy()].tocoo()
    places, columns, values = (torch.tensor(a).to(device) for a in (part.row, part.col, part.data))
    return places.long(), columns.long(), values


class Centred:
    """The features themselves, at a typical distance of 1 from their mean."""

    def __init__(self, sample: torch.Tensor) -> None:
        self.width, self._mean = sample.shape[1], sample.mean(dim=0)
        self._scale = (sample - self._mean).square().sum(dim=1).mean().clamp(min=1e-30).rsqrt()

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self._mean).mul_(self._scale)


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
        self._landmarks *= log2(e)  # Powers of two take a third of the time.
        self._mean = torch.zeros_like(norms[:, 0])
        self._mean = self(landmarks).mean(dim=0)

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        scaled = features * self._scale
        norms = scaled.square().sum(dim=1, keepdim=True)
        exponent = dots(torch.cat([scaled, torch.ones_like(norms), norms], dim=1), self._landmarks)
        # The lower bound keeps denormal numbers, which are slow, out of the products.
        return exponent.clamp_(-43, 0).exp2_().sub_(self._mean)


def _squared_lengths(values: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(dots(values, basis), dim=1).square()


def _ridge_basis(
    spectrum: torch.Tensor, axes: torch.Tensor, sums: torch.Tensor, variance: float, rows: int
) -> torch.Tensor:
    """B with B' B = (gram + penalty)^-1, less the directions that the penalty silences."""
    rounding = -2 * spectrum.min().clamp(max=0)
    spectrum, axes = spectrum.clamp(min=0), axes.float().to(sums.device)

    # Generalised cross-validation picks the penalty, from the spectrum alone.
    inverse = 1 / (spectrum + PENALTIES[:, None].clamp(min=rounding))
    shrink = spectrum * inverse
    explained = (inverse * (2 - shrink)) @ (sums @ axes).square().sum(dim=0).cpu().double()
    residual = variance - explained
    freedom = rows - shrink.sum(dim=1)
    # A fit that all but interpolates has no residual left to judge it by.
    best = torch.where(freedom > rows / 4, residual / freedom**2, torch.inf).argmin()

    useful = (shrink[best] > 0.02).to(sums.device)
    return (axes * inverse[best].sqrt().float().to(sums.device)).T[useful]
