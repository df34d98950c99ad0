"""A kernel ridge classifier whose prediction for a sample never uses that sample's label."""

from collections.abc import Iterator

import torch

from noisyfilter.devices import dots, tiles
from noisyfilter.isolation import shuffled_rows

MAX_LANDMARKS = 1024
FIT_ROWS, FIT_ROWS_PER_CLASS = 65_536, 256
FEW_CLASSES = 30
PENALTIES = torch.logspace(-3, 2.5, 12, dtype=torch.float64)


class Probe:
    """Ridge regression from Gaussian similarities with landmarks to one-hot labels.

    The first labels choose the penalty. Later ones reuse all that does not depend on labels.
    """

    def __init__(
        self, features: torch.Tensor, classes: int, seed: int, landmarks: int = MAX_LANDMARKS
    ) -> None:
        shuffled = shuffled_rows(len(features), seed, features.device)
        self._features, self._classes = features, classes
        self._fitted = shuffled[: max(FIT_ROWS, FIT_ROWS_PER_CLASS * classes)]
        count = min(landmarks, max(len(features) // 2, 256))
        self._kernel = _Kernel(features[self._fitted[:count]])
        fits_a_tile = len(tiles(len(features), count, features.device)) == 1
        self._whole = self._kernel(features) if fits_a_tile else None
        self._basis: torch.Tensor | None = None
        # The share of a sample's prediction that its own label makes up.
        self._leverage = features.new_zeros(len(features))

    def held_out(self, labels: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
        """Tiles of rows, each with its (rows, classes) scores."""
        prior = torch.bincount(labels[self._fitted], minlength=self._classes) / len(self._fitted)
        sums, gram = self._moments(labels)
        sums -= prior[:, None] * sums.sum(dim=0)
        if self._basis is None:
            self._basis = _ridge_basis(gram, sums, prior, len(self._fitted))
            for fitted, values in self._fitted_tiles():
                lengths = torch.linalg.vector_norm(dots(values, self._basis), dim=1)
                self._leverage[fitted] = lengths.square()
        weights = sums @ self._basis.T @ self._basis

        def scores(rows: slice | torch.Tensor) -> torch.Tensor:
            own = self._leverage[rows, None]
            fitted = dots(self._similarities(rows), weights).addcmul_(own, prior)
            fitted.scatter_add_(1, labels[rows, None], -own)
            return fitted.div_((1 - own).clamp(min=0.01))

        gain = 1.0
        if self._classes > FEW_CLASSES:
            # Among many classes, least squares ranks well but stays near zero. Scaled so that its
            # best guess claims its true hit rate, it can stand beside the votes.
            some = self._fitted[-self._kernel.width :]  # The first ones are the landmarks.
            best = scores(some).max(dim=1)
            hits = (best.indices == labels[some]).float().mean()
            gain = max(1.0, float(hits / best.values.mean().clamp(min=1e-3)))
        scratch = 2 * self._kernel.width + 3 * self._classes
        for rows in tiles(len(labels), scratch, labels.device, at_least=256):
            yield rows, scores(rows).mul_(gain).add_(prior)

    def _moments(self, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        width = self._kernel.width
        sums, gram = (self._features.new_zeros(size, width) for size in (self._classes, width))
        for rows, values in self._fitted_tiles():
            sums.index_add_(0, labels[rows], values)
            if self._basis is None:
                # The decomposition reads the lower triangle only.
                columns = values.T.contiguous()
                for start in range(0, width, 256):
                    block = slice(start, start + 256)
                    gram[start:, block] += dots(columns[start:], columns[block])
        return sums, gram

    def _fitted_tiles(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for tile in tiles(len(self._fitted), 2 * self._kernel.width, self._fitted.device):
            yield self._fitted[tile], self._similarities(self._fitted[tile])

    def _similarities(self, rows: slice | torch.Tensor) -> torch.Tensor:
        return self._kernel(self._features[rows]) if self._whole is None else self._whole[rows]


class _Kernel:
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
