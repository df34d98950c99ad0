"""What a pass found, in the user's own labels."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from noisyfilter.data.targets import Classes, Tags
from noisyfilter.results import summary, table
from noisyfilter.results.archive import read_findings, write_findings
from noisyfilter.results.findings import Findings
from noisyfilter.results.page.render import notebook_html, page_html
from noisyfilter.results.previews import Previews, StoredPreviews
from noisyfilter.runtime.extras import require
from noisyfilter.runtime.storage import replacing


class Result:
    """The decisions on a dataset. Arrays have row i for sample i.

    Attributes:
        given: The labels as they came.
        flagged: Whether the label looks wrong.
        score: Higher is more suspect. For the default method, the chance that the label is wrong.
        suggested: The likeliest other label where flagged, and the given label elsewhere.
        keep: False for masked samples.
        labels: The labels to train on.
        judged: False for samples that are unlabeled, in a tiny class, or not the loader's.
        classes: The classes in the order of ``noise_matrix``, or the tags in that of ``tag_score``.
        noise_rate: The estimated share of wrong labels among the judged.
        noise_interval: A 90% interval for it. (0, 1) for methods that estimate none.
        notes: What the pass warned of.
        embedding: The features that were used, in words.
        search: The neighbour search that ran: ``faiss-cpu``, ``faiss-gpu`` or ``torch``.
        history: One dict of figures for each pass of a training run.
    """

    def __init__(
        self, findings: Findings, previews: Previews, history: Sequence[dict[str, Any]] = ()
    ) -> None:
        self._findings, self._previews = findings, previews
        # Copies, so that a caller's edits cannot reach the decisions of a running filter.
        self.classes = findings.labels.classes.copy()
        self.flagged, self.score = findings.flagged.copy(), findings.score.copy()
        self.keep, self.judged = findings.keep.copy(), findings.judged.copy()
        self.noise_rate, self.noise_interval = findings.noise_rate, findings.noise_interval
        self.embedding, self.search = findings.about["embedding"], findings.about["search"]
        self.notes, self.history = list(findings.notes), list(history)

    # Multi-hot rows can be large, so each of these is written out on first use.
    @cached_property
    def given(self) -> Any:
        return self._findings.labels.given.copy()

    @cached_property
    def suggested(self) -> Any:
        return self._findings.labels.decode(self._findings.suggested)

    @cached_property
    def labels(self) -> Any:
        return self._findings.labels.decode(self._findings.assigned)

    @cached_property
    def tag_score(self) -> Any:
        """(samples, tags): the probability that each entry is wrong. Sparse if the tags were."""
        labels = self._findings.labels
        if not isinstance(labels, Tags):
            raise AttributeError(f"tag_score is for tags, and this result is task={labels.task!r}.")
        scores = self._findings.tag_scores()
        return scores if labels.is_sparse else scores.toarray()

    @cached_property
    def noise_matrix(self) -> np.ndarray:
        """(classes, classes): the estimated share of each true class (row) given each label."""
        if not isinstance(labels := self._findings.labels, Classes):
            raise AttributeError(
                f"noise_matrix is for classes, and this result is task={labels.task!r}."
            )
        counts = self._findings.noise_counts().toarray()
        totals = counts.sum(axis=1, keepdims=True)
        shares: np.ndarray = np.divide(counts, totals, out=np.eye(len(counts)), where=totals > 0)
        return shares

    @property
    def duplicate_of(self) -> np.ndarray:
        """The row of a near-duplicate of each sample, or -1."""
        return self._findings.surroundings.duplicate_of.copy()

    @property
    def outlier(self) -> np.ndarray:
        """Whether each sample is unlike every class."""
        return self._findings.surroundings.outlier.copy()

    @property
    def leaked(self) -> np.ndarray:
        """Whether each sample has a near-duplicate in another split."""
        return self._findings.leaked

    @cached_property
    def _stored(self) -> StoredPreviews:
        return StoredPreviews.of(self._previews, self._findings)

    def __len__(self) -> int:
        return len(self.flagged)

    def __repr__(self) -> str:
        return "\n  ".join(
            [f"Result: {summary.headline(self._findings)}", *summary.details(self._findings)]
        )

    def _repr_html_(self) -> str:
        return notebook_html(self._findings, self._previews)

    def to_pandas(self) -> Any:
        """A data frame with one row a sample. Needs the ``report`` extra."""
        columns = table.columns(self._findings, self._previews)
        return require("pandas", "report").DataFrame(columns)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """The same table, with text made safe to open in a spreadsheet."""
        with replacing(path) as file:
            table.write_csv(file, table.columns(self._findings, self._previews))

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """One page that works offline, to look at the suspects and to review them."""
        page = page_html(self._findings, self._stored, self.history)
        with replacing(path) as file:
            file.write(page.encode())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything that ``Result.load`` needs, the page's thumbnails included."""
        with replacing(path) as file:
            write_findings(file, self._findings, {"history": self.history, **vars(self._stored)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Result:
        with open(path, "rb") as file:
            findings, extras = read_findings(file, str(path))
        previews = StoredPreviews(extras["previews"], extras["paths"], extras.get("columns"))
        return cls(findings, previews, extras["history"])
