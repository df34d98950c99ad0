"""The outcome of a pass in codes. ``Result`` shows it in the user's terms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from noisyfilter.data.keys import Keys
from noisyfilter.data.targets import Tags, Targets
from noisyfilter.results.review_format import Ruling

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
    def empty(cls, size: int) -> Surroundings:
        nobody = np.full((size, SHOWN_NEIGHBOURS), -1, np.int32)
        no_map = np.empty(0, np.int64), np.empty((0, 0), np.float16)
        return cls(nobody, nobody[:, 0].copy(), np.zeros(size, bool), *no_map)


class Splits(NamedTuple):
    """Each row's position in ``names``, and its near-duplicate in another split or -1."""

    names: list[str]
    codes: np.ndarray
    leak_of: np.ndarray


@dataclass(eq=False)
class Findings:
    """Arrays have one entry for each row of the data.

    ``rival`` is the likeliest target other than the given one, or the given one if the method
    names none. ``assigned`` is the target to train on.
    """

    labels: Targets
    judged: np.ndarray
    flagged: np.ndarray
    score: np.ndarray
    rival: np.ndarray
    assigned: np.ndarray
    keep: np.ndarray
    reviewed: np.ndarray
    calibrated: bool = False
    # For tags, a sparse matrix: the chance that each entry is wrong, if any of its row is.
    blame: Any = None
    # As the method gave it, for its own scores.
    interval: tuple[float, float] | None = None
    about: dict[str, str] = field(default_factory=lambda: {"embedding": "", "search": ""})
    notes: list[str] = field(default_factory=list)
    # A method that searched no neighbours leaves that cost to whoever asks for them.
    survey: Surroundings | Callable[[], Surroundings] | None = None
    splits: Splits | None = None
    # None where the rows are the keys.
    given_keys: Keys | None = None
    # The rows that a person dropped with no word on their labels.
    unwanted: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    # For the rows whose label has been corrected at its source, the code that was reviewed.
    corrected: dict[int, int] = field(default_factory=dict)
    # Verdicts that apply to no judged row, for the next review file to keep.
    carried: tuple[Ruling, ...] = ()

    @classmethod
    def untouched(cls, labels: Targets) -> Findings:
        judged, flagged, reviewed = np.zeros((3, len(labels)), bool)
        score, rival, assigned = np.zeros(len(labels), np.float32), *np.tile(labels.codes, (2, 1))
        return cls(labels, judged, flagged, score, rival, assigned, ~flagged, reviewed)

    @property
    def surroundings(self) -> Surroundings:
        if not isinstance(self.survey, Surroundings):
            self.survey = self.survey() if self.survey else Surroundings.empty(len(self.labels))
        return self.survey

    @property
    def keys(self) -> Keys:
        return self.given_keys or Keys(len(self.labels))

    @property
    def class_names(self) -> list[str]:
        return self.labels.display_names(self.keys.class_names)

    @property
    def leaked(self) -> np.ndarray:
        return self.splits.leak_of >= 0 if self.splits else np.zeros(len(self.labels), bool)

    @property
    def suspects(self) -> np.ndarray:
        """Flagged, and still waiting for a verdict."""
        return self.flagged & ~self.reviewed

    @property
    def dropped(self) -> np.ndarray:
        """By a person."""
        dropped = self.reviewed & self.flagged & (self.rival == self.labels.codes)
        dropped[self.unwanted] = True
        return dropped

    @property
    def current(self) -> np.ndarray:
        """The given targets, as corrected by a person."""
        return np.where(self.reviewed, self.rival, self.labels.codes)

    @property
    def reviewed_as(self) -> np.ndarray:
        codes = self.labels.codes.copy()
        codes[list(self.corrected)] = list(self.corrected.values())
        return codes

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

    def noise_counts(self, corrected: bool = False) -> scipy.sparse.csr_array:
        """The expected number of samples of each true class (row) with each given label.

        ``corrected`` counts the data as it is once the verdicts are applied.
        """
        rows = self.judged & ~(self.dropped & corrected)
        given, rival = (self.current if corrected else self.labels.codes)[rows], self.rival[rows]
        wrong = (self.wrongness * ~(self.reviewed & corrected))[rows].astype(float)
        places = np.concatenate([given, rival]), np.concatenate([given, given])
        shape = (len(self.labels.classes),) * 2
        return scipy.sparse.csr_array((np.concatenate([1 - wrong, wrong]), places), shape=shape)

    def tag_scores(self) -> Any:
        """A sparse (samples, tags) matrix: the probability that each entry is wrong."""
        assert isinstance(self.labels, Tags)
        ruled = self.labels.matrix(self.labels.codes) != self.labels.matrix(self.current)
        if self.blame is None:
            return ruled.astype(np.float32)
        return (self.blame * (self.score * ~self.reviewed)[:, None] + ruled).tocsr()

    def tag_counts(self) -> np.ndarray:
        """(3, tags): the samples with each tag, and how many are expected to lack it or to have
        it wrongly, as the verdicts left them.
        """
        assert isinstance(self.labels, Tags)
        rows = self.judged & ~self.dropped
        present, waiting = self.labels.matrix(self.current)[rows], ~self.reviewed[rows, None]
        wrong = self.tag_scores()[rows] * waiting
        extra = (wrong * present).sum(axis=0)
        return np.stack([present.sum(axis=0), wrong.sum(axis=0) - extra, extra])

    def figures(self) -> dict[str, int | float]:
        return {
            "flagged": int(self.flagged.sum()),
            "relabeled": int(self.relabeled.sum()),
            "masked": int((~self.keep).sum()),
            "noise_rate": self.noise_rate,
        }
