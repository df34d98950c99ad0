"""The outcome of a pass in class numbers. ``Result`` shows it in the user's terms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse

from noisyfilter.data.targets import Classes

SHOWN_NEIGHBOURS = 4
MAP_ROWS = 1500
COLUMNS = ("judged", "flagged", "score", "rival", "assigned", "keep", "reviewed")
# What was done to a sample, in the words of the table and the page.
OUTCOMES = ("kept", "flagged", "relabeled", "masked")


class Surroundings(NamedTuple):
    """Rows near each row, with -1 for none; and a sample of the features to draw a map from."""

    neighbours: np.ndarray
    duplicate_of: np.ndarray
    outlier: np.ndarray
    map_rows: np.ndarray
    map_features: np.ndarray

    @classmethod
    def empty(cls, size: int) -> "Surroundings":
        nobody = np.full((size, SHOWN_NEIGHBOURS), -1, np.int32)
        no_map = np.empty(0, np.int64), np.empty((0, 0), np.float16)
        return cls(nobody, nobody[:, 0].copy(), np.zeros(size, bool), *no_map)


@dataclass(eq=False)
class Findings:
    """Arrays have one entry for each row of the data.

    ``rival`` is the likeliest class other than the given one, or the given one if the method
    names none. ``assigned`` is the class to train on.
    """

    labels: Classes
    judged: np.ndarray
    flagged: np.ndarray
    score: np.ndarray
    rival: np.ndarray
    assigned: np.ndarray
    keep: np.ndarray
    reviewed: np.ndarray
    calibrated: bool = False
    # As the method gave it, for its own scores.
    interval: tuple[float, float] | None = None
    about: dict[str, str] = field(default_factory=lambda: {"embedding": "", "search": ""})
    notes: list[str] = field(default_factory=list)
    # A method that searched no neighbours leaves that cost to whoever asks for them.
    survey: Surroundings | Callable[[], Surroundings] | None = None

    @classmethod
    def untouched(cls, labels: Classes) -> "Findings":
        judged, flagged, reviewed = np.zeros((3, len(labels)), bool)
        score, rival, assigned = np.zeros(len(labels), np.float32), *np.tile(labels.codes, (2, 1))
        return cls(labels, judged, flagged, score, rival, assigned, ~flagged, reviewed)

    @property
    def surroundings(self) -> Surroundings:
        if not isinstance(self.survey, Surroundings):
            self.survey = self.survey() if self.survey else Surroundings.empty(len(self.labels))
        return self.survey

    @property
    def suggested(self) -> np.ndarray:
        return np.where(self.flagged, self.rival, self.labels.codes)

    @property
    def relabeled(self) -> np.ndarray:
        return self.labels.differs(self.assigned)

    @property
    def outcomes(self) -> np.ndarray:
        """For each row, a position in ``OUTCOMES``."""
        return np.select([~self.keep, self.relabeled, self.flagged], [3, 2, 1], 0)

    @property
    def wrongness(self) -> np.ndarray:
        """How much each row counts as an error."""
        return self.score if self.calibrated else self.flagged.astype(np.float32)

    @property
    def noise_rate(self) -> float:
        return float(self.wrongness.sum(dtype=float) / max(self.judged.sum(), 1))

    @property
    def noise_interval(self) -> tuple[float, float]:
        """A method that gives no interval leaves the rate open."""
        low, high = self.interval or (0.0, 1.0)
        return min(low, self.noise_rate), max(high, self.noise_rate)

    def noise_counts(self) -> scipy.sparse.csr_array:
        """The expected number of samples of each true class (row) with each given label."""
        given, rival = self.labels.codes[self.judged], self.rival[self.judged]
        wrong = self.wrongness[self.judged].astype(float)
        places = np.concatenate([given, rival]), np.concatenate([given, given])
        shape = (len(self.labels.classes),) * 2
        return scipy.sparse.csr_array((np.concatenate([1 - wrong, wrong]), places), shape=shape)

    def figures(self) -> dict[str, int | float]:
        return {
            "flagged": int(self.flagged.sum()),
            "relabeled": int(self.relabeled.sum()),
            "masked": int((~self.keep).sum()),
            "noise_rate": self.noise_rate,
        }
