"""What an embedder is given, and what it returns."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch

from noisyfilter.findings import Findings
from noisyfilter.samples import Samples
from noisyfilter.samples.numbers import MAX_IMAGE_VALUES, Stack

Source = Literal["images", "text", "table", "features", "probabilities"]
# Wider rows are reduced, which mixes their columns.
MAX_TABLE_WIDTH = 128


@dataclass(eq=False)
class Job:
    """The data of a pass. A training run keeps one job for all its passes.

    Attributes:
        rows: The rows to embed.
        autocast: The precision that the user runs networks in.
        learnt: Weights that an embedder has fitted. They go into checkpoints.
        cache: Work to reuse in later passes, which can be redone after a resume.
        trained_on_errors: Rows found surely wrong that the model has since trained on.
        earlier: The decisions that the model has been training under.
        notes: Messages for the user from this pass.
    """

    samples: Samples
    rows: np.ndarray
    device: torch.device
    seed: int = 0
    search: str = "auto"
    model: torch.nn.Module | None = None
    autocast: torch.dtype | None = None
    epoch: int = 0
    learnt: dict[str, torch.Tensor] = field(default_factory=dict)
    cache: dict[str, Any] = field(default_factory=dict)
    trained_on_errors: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    earlier: Findings | None = None
    pred_probs: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)

    def some(self, count: int) -> np.ndarray:
        """Positions in ``rows`` of a seeded sample. A smaller sample lies inside a larger one."""
        if "shuffled" not in self.cache:
            self.cache["shuffled"] = np.random.default_rng(self.seed).permutation(len(self.rows))
        return np.sort(self.cache["shuffled"][:count])

    def stack(self, max_values: int = MAX_IMAGE_VALUES) -> Stack:
        return Stack.like(self.samples.examples(self.rows[self.some(16)]), max_values)

    def network_precision(self) -> torch.autocast:
        # A cast cached without gradients would be reused by training in the same autocast block.
        enabled = self.autocast is not None
        return torch.autocast(self.device.type, self.autocast, enabled, cache_enabled=False)


class Embedding(NamedTuple):
    """One row of ``features`` for each of the job's.

    Attributes:
        source: What the features are made of. For "table", they are its own columns.
        model_epochs: How long the model behind them has trained on these labels.
    """

    features: torch.Tensor
    description: str
    source: Source = "features"
    model_epochs: int = 0


def source_of(stack: Stack) -> Source:
    if stack.is_image or stack.is_text:
        return "text" if stack.is_text else "images"
    return "table" if stack.shape[0] <= MAX_TABLE_WIDTH else "features"


class Embedder(Protocol):
    def embed(self, job: Job) -> Embedding: ...

    def glance(self, job: Job) -> torch.Tensor | None:
        """Features of a few rows, to tell whether they have changed. None if they never do."""
        return None


class UnusableFeaturesError(RuntimeError):
    """This pass has nothing better to offer than the one before it."""
