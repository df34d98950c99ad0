"""Reading a network's activations through hooks, as one row a sample."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from noisyfilter.runtime.distributed import Team

# Shares of the way to the last linear layer. The end of a network suits the task that it was
# trained on, and is the first to memorise labels; earlier layers know less, but err elsewhere.
INNER_DEPTHS = (0.55, 0.7, 0.85)
MAX_INNER_WIDTH = 1024

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_ALONG_TIME = (nn.Conv1d, nn.ConvTranspose1d)
_MIXERS = (*_ALONG_TIME, nn.Linear, nn.RNNBase, nn.MultiheadAttention, nn.LayerNorm)

type Forward = Callable[[Any], Any]
# From a batch to the features that one forward pass gives it.
type Reader = Callable[[Any], torch.Tensor]


def inner_layers(
    model: nn.Module, run: Forward, trials: Iterable[tuple[Any, int]], team: Team
) -> dict[nn.Module, int]:
    """The layers at ``INNER_DEPTHS``, with the width of their features.

    ``trials`` are this rank's batches with their sizes. They show which layers get a row a sample.
    """
    weighted: list[nn.Module] = [part for part in model.modules() if isinstance(part, _WEIGHTED)]
    mine = [_widths(weighted, run, *trial) for trial in trials]
    first, *others = chain.from_iterable(team.exchange(mine))
    usable = [(weighted[i], first[i]) for i in first if all(i in other for other in others)]
    last = max((i for i, each in enumerate(usable) if isinstance(each[0], nn.Linear)), default=0)
    places = sorted({round(depth * last) for depth in INNER_DEPTHS} - {last})
    return dict(usable[place] for place in places)


def _widths(layers: list[nn.Module], run: Forward, batch: Any, size: int) -> dict[int, int]:
    """By their places in ``layers``, of those that get ``size`` rows, in the order of running."""
    widths: dict[int, int] = {}

    def note(layer: nn.Module, value: torch.Tensor) -> None:
        if _has_rows(value, size):
            widths[layers.index(layer)] = _narrowed(_summary(layer, value, batch)).shape[1]

    with _watching(layers, note):
        run(batch)
    return widths


@contextmanager
def inputs_of(model: nn.Module, inner: dict[nn.Module, int], run: Forward) -> Iterator[Reader]:
    """Side by side, the inputs of the ``inner`` layers and of the last linear layer that runs."""
    kept: dict[nn.Module, torch.Tensor] = {}
    last: list[tuple[nn.Module, torch.Tensor]] = []

    def keep(layer: nn.Module, value: torch.Tensor) -> None:
        if layer in inner:
            kept[layer] = value.clone()  # An in-place operation may follow.
        if isinstance(layer, nn.Linear):
            last[:] = [(layer, value)]

    def read(batch: Any) -> torch.Tensor:
        kept.clear()
        last.clear()
        output = run(batch)
        deepest = _summary(*last[0], batch) if last else pooled(output, batch)
        # A branch that a batch does not take is silent for it.
        taps = [
            _narrowed(_summary(layer, kept[layer], batch)).to(deepest.device)
            if layer in kept and _has_rows(kept[layer], len(deepest))
            else deepest.new_zeros(len(deepest), width)
            for layer, width in inner.items()
        ]
        return torch.cat([*taps, deepest], dim=1)

    with _watching([m for m in model.modules() if m in inner or isinstance(m, nn.Linear)], keep):
        yield read


@contextmanager
def output_of(model: nn.Module, layer: nn.Module, run: Forward) -> Iterator[Reader]:
    taken: list[torch.Tensor] = []
    channels: int | None = None

    def keep(module: nn.Module, args: Any, output: Any) -> None:
        features = first_tensor(output).clone()
        # Only a convolution puts its channels before the steps of a sequence.
        steps_last = features.ndim == 3 and features.shape[1] == channels
        taken[:] = [features.mT if steps_last else features]

    def note_layout(module: nn.Module, args: Any) -> None:
        nonlocal channels
        channels = module.out_channels if isinstance(module, _ALONG_TIME) else None

    def read(batch: Any) -> torch.Tensor:
        taken.clear()
        run(batch)
        if not taken:
            raise ValueError(f"The model's forward never ran the layer {layer!r}.")
        return pooled(taken[0], batch)

    with ExitStack() as hooks:
        for part in (part for part in model.modules() if isinstance(part, _MIXERS)):
            hooks.enter_context(part.register_forward_pre_hook(note_layout))
        hooks.enter_context(layer.register_forward_hook(keep))
        yield read


@contextmanager
def _watching(
    layers: list[nn.Module], see: Callable[[nn.Module, torch.Tensor], None]
) -> Iterator[None]:
    def hook(layer: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        see(layer, [*args, *kwargs.values()][0])

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        yield


def _has_rows(value: torch.Tensor, size: int) -> bool:
    return value.ndim > 1 and not value.is_nested and len(value) == size


def _summary(layer: nn.Module, value: torch.Tensor, batch: Any) -> torch.Tensor:
    """Of a layer's input. In an image, where a feature lies still matters at these depths."""
    if isinstance(layer, nn.Conv2d):
        # Adaptive pooling would do the same, but on MPS only for even sides.
        halves = [side - side // 2 for side in value.shape[2:]]
        strides = [max(side // 2, 1) for side in value.shape[2:]]
        quarters = functional.avg_pool2d(value, halves, strides)
        return quarters.expand(-1, -1, 2, 2).flatten(1).float()
    steps_first = value if isinstance(layer, nn.Linear) else value.movedim(1, -1)
    return pooled(steps_first.reshape(len(value), -1, steps_first.shape[-1]), batch)


def _narrowed(features: torch.Tensor) -> torch.Tensor:
    """Means of neighbouring columns keep distances about as well as a random projection does."""
    group = -(-features.shape[1] // MAX_INNER_WIDTH)
    padded = functional.pad(features, (0, -features.shape[1] % group))
    return padded.unflatten(1, (-1, group)).mean(dim=2)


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
