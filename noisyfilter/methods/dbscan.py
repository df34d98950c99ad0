"""Yang and Whinston's filter: DBSCAN inside each class, with its noise points masked."""

from dataclasses import dataclass
from typing import Literal

import torch

from noisyfilter.methods.contract import Verdict
from noisyfilter.methods.noise_model import infer
from noisyfilter.runtime.checks import check_count, check_number
from noisyfilter.runtime.isolation import shuffled_rows
from noisyfilter.search import Space

# Density separates wrong labels from right ones only roughly, so more than the errors must go.
MASKED_PER_ERROR = 1.65
MAX_MASKED = 0.7
ESTIMATE_ROWS, ESTIMATE_LANDMARKS = 10_000, 256


@dataclass(frozen=True)
class DBSCAN:
    """Masks the samples that DBSCAN calls noise within their given class. It never relabels.

    ``score`` is the smallest eps at which a sample is not noise, over its class's eps. From Yang
    and Whinston, "Identifying Mislabeled Images in Supervised Learning Utilizing Autoencoder".

    Args:
        eps: A distance. Or ``"knee"``, the paper's rule: the bend in each class's sorted
            neighbour distances. Or ``"auto"``: set from each class's estimated noise rate.
        min_samples: The samples within eps, itself included, that make a sample a core point.
        noise_rate: The share of wrong labels, if known, for ``"auto"`` to use in every class.
    """

    eps: float | Literal["auto", "knee"] = "auto"
    min_samples: int = 5
    noise_rate: float | None = None

    def __post_init__(self) -> None:
        check_count("min_samples", self.min_samples, high=1024)
        if self.eps not in ("auto", "knee"):
            check_number("eps, if not 'auto' or 'knee',", self.eps)
        if self.noise_rate is not None:
            check_number("noise_rate", self.noise_rate, 1, zero=True)

    @property
    def counts_copies(self) -> bool:
        """With a fixed eps this is plain DBSCAN, where copies add to the density."""
        return not isinstance(self.eps, str)

    def judge(self, space: Space, labels: torch.Tensor) -> Verdict:
        rates, note = [self.noise_rate or 0.0] * (int(labels.max()) + 1), None
        if self.eps == "auto" and self.noise_rate is None:
            rates, note = _noise_rates(space, labels)
        flagged = torch.zeros_like(labels, dtype=torch.bool)
        score = space.features.new_zeros(len(labels))
        members = labels.argsort(stable=True).split(torch.bincount(labels).tolist())

        def decide(code: int) -> None:
            if len(rows := members[code]) < self.min_samples:
                flagged[rows], score[rows] = self.counts_copies, 2.0 * self.counts_copies
                return
            core, reach = self._radii(space.subset(rows))
            if self.eps == "auto":
                masked = round(min(MASKED_PER_ERROR * rates[code], MAX_MASKED) * len(rows))
                eps = float(reach.kthvalue(len(rows) - masked).values)
            else:
                eps = _knee(core) if self.eps == "knee" else self.eps / space.unit
            flagged[rows], score[rows] = reach > eps, reach / max(eps, 1e-30)

        if space.team.size == 1:
            space.backend.run_all(decide, [len(rows) ** 2 for rows in members])
        else:  # Ranks share each search, so they must meet in one order.
            for code in range(len(members)):
                decide(code)
        return Verdict(flagged, score, note=note)

    def _radii(self, space: Space) -> tuple[torch.Tensor, torch.Tensor]:
        """The eps at which each sample becomes a core point, and at which it stops being noise."""
        if self.min_samples == 1:
            return (space.features.new_zeros(len(space)),) * 2
        # A sample that is not core has fewer others than this within eps, so these are all of them.
        ids, distances = space.neighbours(self.min_samples - 1)
        core = distances[:, -1]
        return core, torch.minimum(core, torch.maximum(core[ids], distances).amin(dim=1))


def _knee(distances: torch.Tensor) -> float:
    """The point of the sorted curve farthest below the line between its ends."""
    curve = distances.sort().values
    line = torch.linspace(float(curve[0]), float(curve[-1]), len(curve), device=curve.device)
    return float(curve[(line - curve).argmax()])


def _noise_rates(space: Space, labels: torch.Tensor) -> tuple[list[float], str | None]:
    """The share of wrong labels in each given class."""
    classes = int(labels.max()) + 1
    rows = shuffled_rows(len(labels), space.seed, labels.device)[: max(ESTIMATE_ROWS, 50 * classes)]
    present = labels[rows].unique(return_inverse=True)[1]
    verdict = infer(space.subset(rows), present, landmarks=ESTIMATE_LANDMARKS)
    sizes = torch.bincount(labels[rows], minlength=classes).clamp(min=1)
    # Squared, since a doubtful flag is more often a hard sample than a sparse one.
    weights = verdict.score.square() * verdict.flagged
    wrong = weights.new_zeros(classes).index_add_(0, labels[rows], weights)
    return (wrong / sizes).tolist(), verdict.note
