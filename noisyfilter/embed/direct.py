"""Features that the user supplies: the inputs as they are, or a function's output."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch

from noisyfilter.data.tensors import MAX_DENSE_WIDTH, as_tensor
from noisyfilter.embed.contract import Embedder, Embedding, Pass, source_of
from noisyfilter.embed.model import call
from noisyfilter.embed.pca import flat, shifted
from noisyfilter.runtime.isolation import evaluating
from noisyfilter.search.space import middle


@dataclass(frozen=True)
class AsGiven(Embedder):
    def embed(self, job: Pass) -> Embedding:
        stack = job.stack(max_values=sys.maxsize)
        if prod(stack.shape) > MAX_DENSE_WIDTH:
            raise ValueError(
                f"embed=None takes up to {MAX_DENSE_WIDTH} values a sample, got {stack.shape}. "
                "Leave embed at 'auto', which reduces them."
            )
        sample = flat(job.samples.read(job.rows[job.sample(256)], stack)).to_dense()
        origin = middle(sample.cpu().double())
        origin = origin.float() if sample.dtype.itemsize <= 4 else origin

        given = job.samples.map(
            lambda b: shifted(b.to_dense(), origin, job.device), job.rows, stack
        )
        return Embedding(given, "the inputs as they are", source_of(stack))


@dataclass(frozen=True)
class Probabilities(Embedder):
    def embed(self, job: Pass) -> Embedding:
        # A model's odds beyond about a thousand to one say little.
        features = torch.as_tensor(job.pred_probs)[job.rows].add(1e-3).log()
        return Embedding(features, "the predicted probabilities", "probabilities")


@dataclass(frozen=True)
class Function(Embedder):
    function: Callable[[Any], Any]

    def embed(self, job: Pass) -> Embedding:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return Embedding(self._read(job, job.rows), f"the output of {name}")

    def preview(self, job: Pass, count: int) -> torch.Tensor:
        return self._read(job, job.rows[job.sample(count)])

    def _read(self, job: Pass, rows: np.ndarray) -> torch.Tensor:
        def features(batch: Any) -> torch.Tensor:
            with job.network_precision():
                output = call(self.function, batch)
            return flat(torch.atleast_1d(as_tensor(output))).float()

        # The function may well be a method of the model, or close over it.
        owner = getattr(self.function, "__self__", self.function)
        with _evaluating(job.model), _evaluating(owner):
            return job.samples.map(features, rows)


def _evaluating(module: object) -> Any:
    return evaluating(module) if isinstance(module, torch.nn.Module) else nullcontext()
