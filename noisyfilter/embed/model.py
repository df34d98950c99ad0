"""Features from the model that is being trained."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from noisyfilter.data.entries import main_entry
from noisyfilter.embed.contract import Embedder, Embedding, Pass
from noisyfilter.embed.preparing import SAMPLE_ROWS, prepare
from noisyfilter.runtime.isolation import evaluating

_WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_CONVOLUTIONS = (nn.Conv1d, nn.ConvTranspose1d)
_MIXERS = (*_CONVOLUTIONS, nn.Linear, nn.RNNBase, nn.MultiheadAttention, nn.LayerNorm)


@dataclass(frozen=True)
class ModelFeatures(Embedder):
    """The input of the last linear layer that the model runs, or the output of ``layer``.

    Feature maps are averaged over positions, and sequences over their unpadded steps.

    Args:
        layer: A name from ``model.named_modules()``, or the submodule itself.
    """

    layer: str | nn.Module | None = None

    def embed(self, job: Pass) -> Embedding:
        return self.fitted(job)[1]()

    def preview(self, job: Pass, count: int) -> torch.Tensor:
        return self.read(job, job.rows[job.sample(count)])

    def fitted(self, job: Pass) -> tuple[torch.Tensor, Callable[[], Embedding]]:
        """The prepared features of ``job.sample(SAMPLE_ROWS)``, and a way to go on to all rows."""
        sampled, raw = job.sample(SAMPLE_ROWS), self.preview(job, SAMPLE_ROWS)
        prepared = prepare(job, raw)
        sample = prepared.apply(raw).cpu()

        def embed_all() -> Embedding:
            features, others = sample, np.delete(np.arange(len(job.rows)), sampled)
            if len(others):
                rest = self.read(job, job.rows[others], prepared.apply)
                features = rest.new_empty(len(job.rows), rest.shape[1])
                features[sampled], features[others] = sample.to(rest.device), rest
            return Embedding(features, "the model's features")

        return sample, embed_all

    def read(
        self,
        job: Pass,
        rows: np.ndarray,
        reduce: Callable[[torch.Tensor], torch.Tensor] = torch.clone,
    ) -> torch.Tensor:
        if job.model is None:
            raise ValueError(
                "ModelFeatures needs the model: NoiseFilter(loader, model). With detect, pass a "
                "function from a batch to features as embed=."
            )
        model = unwrapped(job.model)
        if is_lazy(model):
            raise ValueError("The model has lazy layers that its first batch has yet to set up.")
        # Compiled code would skip the hooks, or be compiled again for them.
        eager = torch.compiler.set_stance("force_eager")
        with eager, evaluating(model), self._tapped(model) as taken:

            def features(batch: Any) -> torch.Tensor:
                taken.clear()
                with job.network_precision():
                    output = call(model, batch)
                if self.layer is not None and not taken:
                    raise ValueError(f"The model's forward never ran the layer {self.layer!r}.")
                return reduce(pooled(taken[0] if taken else output, batch))

            return job.samples.map(features, rows, what="The model's features")

    @contextmanager
    def _tapped(self, model: nn.Module) -> Iterator[list[Any]]:
        taken: list[Any] = []
        channels: int | None = None

        def keep_input(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
            taken[:] = [*args, *kwargs.values()][:1]

        def keep_output(module: nn.Module, args: Any, output: Any) -> None:
            features = first_tensor(output).clone()  # An in-place activation may follow.
            # Only a convolution puts its channels before the steps of a sequence.
            steps_last = features.ndim == 3 and features.shape[1] == channels
            taken[:] = [features.mT if steps_last else features]

        def note_layout(module: nn.Module, args: Any) -> None:
            nonlocal channels
            channels = module.out_channels if isinstance(module, _CONVOLUTIONS) else None

        linears = [part for part in model.modules() if isinstance(part, nn.Linear)]
        if self.layer is None and linears:
            hooks = [m.register_forward_pre_hook(keep_input, with_kwargs=True) for m in linears]
        else:
            layer = model if self.layer is None else self._named_layer(model)
            mixers = [part for part in model.modules() if isinstance(part, _MIXERS)]
            hooks = [part.register_forward_pre_hook(note_layout) for part in mixers]
            hooks.append(layer.register_forward_hook(keep_output))
        try:
            yield taken
        finally:
            for hook in hooks:
                hook.remove()

    def _named_layer(self, model: nn.Module) -> nn.Module:
        if isinstance(self.layer, nn.Module):
            return self.layer
        layers = {name.replace("_orig_mod.", ""): part for name, part in model.named_modules()}
        if self.layer not in layers:
            last = ", ".join(list(layers)[1:][-8:])
            raise ValueError(f"The model has no layer {self.layer!r}. Its last ones are: {last}.")
        return layers[self.layer]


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


def first_tensor(output: Any) -> torch.Tensor:
    while isinstance(output, Mapping | tuple | list) and output:
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    if not isinstance(output, torch.Tensor):
        raise TypeError(f"Expected a tensor of features, got {type(output).__name__}.")
    return output


def pooled(output: Any, batch: Any = None) -> torch.Tensor:
    """One float32 row a sample."""
    features = first_tensor(output).float()
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    if features.ndim == 3 and mask is not None and mask.shape == features.shape[:2]:
        weights = mask.to(features)[..., None]
        return (features * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)
    if features.ndim == 3:
        return features.mean(dim=1)
    if features.ndim > 3:
        return features.flatten(2).mean(dim=2)
    return features.reshape(len(features), -1)
