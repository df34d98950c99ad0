"""Features that the user supplies: the inputs as they are, or a function's output."""

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch

from noisyfilter.data.tensors import MAX_DENSE_WIDTH, as_tensor
from noisyfilter.embed.contract import Embedder, Embedding, Pass, source_of
from noisyfilter.embed.model import call, moved
from noisyfilter.embed.pca import flat, shifted
from noisyfilter.runtime.devices import stage_device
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
        device = stage_device(job.device)
        given = job.samples.map(lambda b: shifted(b.to_dense(), origin, device), job.rows, stack)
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
        modules = [*_modules_of(self.function), *([] if job.model is None else [job.model])]
        weight = next((weight for module in modules for weight in module.parameters()), None)

        def features(batch: Any) -> torch.Tensor:
            if weight is not None and weight.device.type != "cpu":
                batch = moved(batch, weight.device)
            with job.network_precision():
                output = call(self.function, batch)
            return flat(torch.atleast_1d(as_tensor(output))).float()

        with ExitStack() as stack:
            for module in dict.fromkeys(modules):
                stack.enter_context(evaluating(module))
            return job.samples.map(features, rows)


def _modules_of(function: Callable[[Any], Any]) -> list[torch.nn.Module]:
    """The modules that a function is, is a method of, or names."""
    named = [getattr(function, "__self__", function)]
    if inspect.isfunction(function):
        scopes = inspect.getclosurevars(function)
        named += [*scopes.nonlocals.values(), *scopes.globals.values()]
    return [value for value in named if isinstance(value, torch.nn.Module)]
