"""Features from the model that is being trained."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import nn

from noisyfilter.data.entries import main_entry
from noisyfilter.embed.contract import Embedder, Embedding, Pass
from noisyfilter.embed.preparing import SAMPLE_ROWS, blend
from noisyfilter.embed.taps import Reader, inner_layers, inputs_of, output_of
from noisyfilter.runtime.isolation import evaluating

_WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel)


@dataclass(frozen=True)
class ModelFeatures(Embedder):
    """Activations from the second half of the model, or the output of ``layer``.

    Args:
        layer: A name from ``model.named_modules()``, or the submodule itself.
    """

    layer: str | nn.Module | None = None

    def embed(self, job: Pass) -> Embedding:
        return self.fitted(job)[1]()

    def preview(self, job: Pass, count: int) -> torch.Tensor:
        return self.read(job, job.rows[job.sample(count)])[-1]

    def fitted(self, job: Pass) -> tuple[torch.Tensor, Callable[[], Embedding]]:
        """The prepared features of ``job.sample(SAMPLE_ROWS)``, and a way to go on to all rows."""
        sampled = job.sample(SAMPLE_ROWS)
        taps = self.read(job, job.rows[sampled])
        # The first says are kept: later, the labels would favour the tap that memorised them most.
        blended, says = blend(job, taps, job.weights.get("model.says"))
        sample = blended(torch.cat(taps, dim=1)).cpu()

        def embed_all() -> Embedding:
            features, others = sample, np.delete(np.arange(len(job.rows)), sampled)
            if len(others):
                [rest] = self.read(job, job.rows[others], blended)
                features = rest.new_empty(len(job.rows), rest.shape[1])
                features[torch.from_numpy(others)] = rest
                features[torch.from_numpy(sampled)] = sample.to(rest.device)
            return Embedding(features, "the model's features", weights={"model.says": says})

        return sample, embed_all

    def read(
        self,
        job: Pass,
        rows: np.ndarray,
        reduce: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> list[torch.Tensor]:
        """A matrix for each tap, the deepest last; or ``reduce`` of them side by side."""
        with self._reader(job) as (taps, widths):
            features = (lambda batch: reduce(taps(batch))) if reduce else taps
            joined = job.samples.map(features, rows, what="The model's features")
        return [joined] if reduce else list(joined.tensor_split(list(accumulate(widths)), dim=1))

    @contextmanager
    def _reader(self, job: Pass) -> Iterator[tuple[Reader, list[int]]]:
        """With the widths of all taps but the deepest."""
        if job.model is None:
            raise ValueError(
                "ModelFeatures needs the model: NoiseFilter(loader, model). With detect, pass a "
                "function from a batch to features as embed=."
            )
        model = unwrapped(job.model)
        if is_lazy(model):
            raise ValueError("The model has lazy layers that its first batch has yet to set up.")

        def run(batch: Any) -> Any:
            with job.network_precision():
                return call(model, batch)

        # Compiled code would skip the hooks, or be compiled again for them.
        with torch.compiler.set_stance("force_eager"), evaluating(model):
            if self.layer is None and any(isinstance(m, nn.Linear) for m in model.modules()):
                inner = inner_layers(model, run, _trials(job), job.samples.team)
                tapped = inputs_of(model, inner, run)
            else:
                layer = model if self.layer is None else self._named_layer(model)
                inner, tapped = {}, output_of(model, layer, run)
            with tapped as taps:
                yield taps, list(inner.values())

    def _named_layer(self, model: nn.Module) -> nn.Module:
        if isinstance(self.layer, nn.Module):
            return self.layer
        layers = {name.replace("_orig_mod.", ""): part for name, part in model.named_modules()}
        if self.layer not in layers:
            last = ", ".join(list(layers)[1:][-8:])
            raise ValueError(f"The model has no layer {self.layer!r}. Its last ones are: {last}.")
        return layers[self.layer]


def _trials(job: Pass) -> Iterator[tuple[Any, int]]:
    """Two small batches, so that another axis cannot pass for the samples' by its length."""
    sizes = job.samples.team.share((2, 3))
    chunks = [job.rows[job.sample(min(size, job.samples.batch_size))] for size in sizes]
    return zip(job.samples.batches(chunks, None), map(len, chunks), strict=True)


def is_lazy(model: nn.Module) -> bool:
    return any(nn.parameter.is_lazy(parameter) for parameter in model.parameters())


def unwrapped(model: nn.Module) -> nn.Module:
    """The user's own module, inside any DDP, ``torch.compile`` and Fabric wrappers."""
    while True:
        if isinstance(model, _WRAPPERS) or type(model).__name__ == "_FabricModule":
            model = model.module  # type: ignore[assignment]
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        else:
            return model


def call(function: Callable[..., Any], batch: Any) -> Any:
    """Run a module on a collated batch, on the module's device and in its precision."""
    parameter = next(function.parameters(), None) if isinstance(function, nn.Module) else None
    if parameter is None:
        return function(batch)
    batch = moved(batch, parameter.device, parameter.dtype)
    if not isinstance(batch, Mapping):
        return function(batch)
    accepted = inspect.signature(function.forward).parameters  # type: ignore[attr-defined]
    takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in accepted.values())
    if named := {key: value for key, value in batch.items() if takes_any or key in accepted}:
        return function(**named)
    # A forward with one unnamed input takes either the whole dict or its main entry.
    with suppress(TypeError, AttributeError):
        return function(batch)
    return function(batch["input_ids"] if "input_ids" in batch else main_entry(batch))


def moved(batch: Any, device: torch.device, dtype: torch.dtype | None = None) -> Any:
    """The batch on ``device``, with its floats as ``dtype``."""
    if isinstance(batch, torch.Tensor):
        is_cast = batch.is_floating_point() and dtype is not None and dtype.is_floating_point
        return batch.to(device, dtype if is_cast else None)
    if isinstance(batch, Mapping):
        return {key: moved(value, device, dtype) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        return getattr(batch, "_make", type(batch))(moved(part, device, dtype) for part in batch)
    return batch
