"""What a method is given, and what it answers."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import torch

from noisyfilter.search import Space


@dataclass(frozen=True)
class Verdict:
    """A method's findings. Each is a tensor or an array with one entry a sample.

    Attributes:
        flagged: Whether the label looks wrong.
        score: Higher is more suspect.
        suggested: The class to suggest for a flagged sample. Left out, there is none.
        sure: Whether the suggestion is safe to train on. Left out, it never is.
        predicted: The class that the features point to, whatever the label. With it, classes
            that look like another one are reported.
        calibrated: Whether ``score`` is the probability that the label is wrong.
        note: Something the user should know, such as why nothing was flagged.
        noise_interval: A 90% interval for the share of wrong labels.
        agreement: The probability of the given label by the features alone. In training, an
            earlier suspect stays flagged while this is under a half.
        blame: For tags, which only the default method judges: the chance that each entry is
            wrong, if any of the sample's is.
    """

    flagged: Any
    score: Any
    suggested: Any = None
    sure: Any = None
    predicted: Any = None
    calibrated: bool = False
    note: str | None = None
    noise_interval: tuple[float, float] | None = None
    agreement: Any = None
    blame: Any = None

    def take(self, rows: Any) -> Verdict:
        """The verdict on each of ``rows``."""
        names = ("flagged", "score", "suggested", "sure", "predicted", "agreement", "blame")
        places = rows.numpy(force=True) if isinstance(rows, torch.Tensor) else rows
        present = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return replace(self, **{name: column[places] for name, column in present.items()})


@runtime_checkable
class Method(Protocol):
    def judge(self, space: Space, labels: torch.Tensor) -> Verdict:
        """``labels`` are int64 on the space's device, and use every number from 0 up."""
