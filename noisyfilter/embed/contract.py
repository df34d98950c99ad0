"""What an embedder is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np
import torch

from noisyfilter.data import Samples
from noisyfilter.data.tensors import MAX_IMAGE_VALUES, Stack

if TYPE_CHECKING:
    from noisyfilter.embed.inputs import InputFeatures

type Source = Literal["images", "text", "table", "features", "probabilities"]
# Wider rows are reduced, which mixes their columns.
MAX_TABLE_WIDTH = 128


class Embedding(NamedTuple):
    """One row of ``features`` for each of the pass's rows.

    Attributes:
        source: What the features are made of. For "table", they are its own columns.
        weights: What the embedder has fitted, for later passes and for checkpoints.
        untrained: Whether a model was offered, and its features did worse than the inputs.
    """

    features: torch.Tensor
    description: str
    source: Source = "features"
    notes: tuple[str, ...] = ()
    weights: Mapping[str, torch.Tensor] = frozendict()
    untrained: bool = False


@dataclass(frozen=True, eq=False)
class Pass:
    """What the stages of one pass work on.

    Attributes:
        rows: The rows to judge.
        autocast: The precision that the user runs networks in.
        weights, inputs: What earlier passes over these rows have worked out.
        pred_probs: (samples, classes), from the user's own model.
    """

    samples: Samples
    rows: np.ndarray
    device: torch.device
    seed: int = 0
    search: str = "auto"
    model: torch.nn.Module | None = None
    autocast: torch.dtype | None = None
    weights: Mapping[str, torch.Tensor] = field(default_factory=dict)
    inputs: InputFeatures | None = None
    pred_probs: np.ndarray | None = None

    @cached_property
    def _shuffled(self) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(len(self.rows))

    def sample(self, count: int) -> np.ndarray:
        """Positions in ``rows`` of a seeded sample. A smaller sample lies inside a larger one."""
        return np.sort(self._shuffled[:count])

    def stack(self, max_values: int = MAX_IMAGE_VALUES) -> Stack:
        return Stack.like(self.samples.examples(self.rows[self.sample(16)]), max_values)

    def network_precision(self) -> torch.autocast:
        # A cast cached without gradients would be reused by training in the same autocast block.
        enabled = self.autocast is not None
        return torch.autocast(self.device.type, self.autocast, enabled, cache_enabled=False)


def source_of(stack: Stack) -> Source:
    if stack.is_image or stack.is_text:
        return "text" if stack.is_text else "images"
    return "table" if stack.shape[0] <= MAX_TABLE_WIDTH else "features"


class Embedder(Protocol):
    def embed(self, job: Pass) -> Embedding: ...

    def preview(self, job: Pass, count: int) -> torch.Tensor | None:
        """Features of a few rows, to tell whether they have changed. None if they never do."""
        return None
