"""What the stages need of any kind of target."""

from typing import Any, Protocol

import numpy as np


class Targets(Protocol):
    """The targets of all samples.

    ``given`` is as the user wrote it. ``codes`` holds the same in the stages' own terms, with a
    row for each sample; the methods below take arrays in those terms.
    """

    given: np.ndarray
    codes: np.ndarray

    @classmethod
    def read(cls, values: Any) -> "Targets":
        """From an array, or from a list of the targets in a dataset's items."""

    def matches(self, other: Any) -> bool:
        """Whether ``other`` holds the same targets in the same order."""

    def differs(self, codes: np.ndarray) -> np.ndarray:
        """For each sample, whether its entry of ``codes`` is not its given target."""

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Each sample's entry of ``codes`` in the user's own type, dtype and shape."""

    def show(self, code: Any) -> str:
        """One entry of ``codes``, as text."""
