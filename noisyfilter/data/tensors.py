"""Turning inputs of any kind into tensors of one bounded size."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
lazy import scipy.sparse

from noisyfilter.data.entries import is_pil, main_entry, prose_keys, word_counts
from noisyfilter.runtime.extras import require

# Larger images are shrunk: fine detail adds cost, and little that a distance can use.
MAX_IMAGE_VALUES = 4096
# Wider rows are folded: columns a multiple of this apart are summed, which roughly keeps distances.
MAX_DENSE_WIDTH, MAX_SPARSE_WIDTH = 1 << 14, 1 << 17


class UnreadableInputError(TypeError, ValueError):
    """Only the user's own model or function can make features of these inputs."""


def opaque(image: Any) -> Any:
    """A PIL image in RGB, with whatever its transparency draws made visible."""
    if not ("A" in image.getbands() or "transparency" in image.info):
        return image.convert("RGB")
    image = image.convert("RGBA")
    *colours, (clearest, densest) = image.getextrema()
    if clearest < densest and all(low == high for low, high in colours):
        return image.getchannel("A").convert("RGB")
    # Against grey, both black and white ink show.
    canvas = require("PIL.Image", "report").new("RGB", image.size, "grey")
    canvas.paste(image, mask=image)
    return canvas


def as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        is_bare = type(value) is torch.Tensor and not value.requires_grad
        return value if is_bare else value.detach().as_subclass(torch.Tensor)
    if is_pil(value) and value.mode not in ("L", "RGB", "F") and not value.mode.startswith("I"):
        value = opaque(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise UnreadableInputError(
            f"Cannot read numbers from an input of type {type(value).__name__}. "
            "Pass embed= a function from a batch to features."
        )
    dtype = np.dtype(np.int64) if array.dtype.kind == "u" and array.itemsize > 1 else array.dtype
    return torch.from_numpy(np.require(array, dtype.newbyteorder("="), ["C", "W"]))


def _numeric(inputs: Sequence[Any], prose: tuple[str, ...]) -> list[torch.Tensor]:
    values = [main_entry(value, prose) for value in inputs]
    return [
        as_tensor(row) for row in (word_counts(values) if isinstance(values[0], str) else values)
    ]


def channels_first(batch: torch.Tensor) -> torch.Tensor:
    """Images as (batch, channels, height, width)."""
    if batch.ndim == 3:
        return batch[:, None]
    if batch.shape[3] <= 4 < batch.shape[1]:
        return batch.permute(0, 3, 1, 2)
    return batch


def resized(images: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Images in the given (channels, height, width), keeping their scale."""
    channels, *size = shape
    if images.shape[1] != channels:
        colours = images[:, : 3 if images.shape[1] == 4 else None].float()
        if colours.shape[1] != channels:
            colours = colours.mean(dim=1, keepdim=True).expand(-1, channels, -1, -1)
        images = colours
    if list(images.shape[2:]) != size:
        images = torch.nn.functional.interpolate(
            images.float(), size, mode="bilinear", antialias=True
        )
    return images


@dataclass(frozen=True)
class Stack:
    """Stacks inputs into (batch, *shape): images in three dimensions, all else flat."""

    shape: tuple[int, ...]
    prose: tuple[str, ...] = ()
    is_text: bool = False

    @classmethod
    def like(cls, inputs: Sequence[Any], max_values: int = MAX_IMAGE_VALUES) -> Stack:
        if scipy.sparse.issparse(inputs[0]):
            return cls((inputs[0].shape[-1],))
        prose = prose_keys(inputs)
        examples = _numeric(inputs, prose)
        if examples[0].ndim not in (2, 3):
            stack = cls(
                (examples[0].numel(),), prose, isinstance(main_entry(inputs[0], prose), str)
            )
            stack(list(inputs))  # Raises here if their sizes differ.
            return stack
        shapes = np.array([channels_first(example[None]).shape[1:] for example in examples])
        channels, size = shapes[:, 0].max(), np.median(shapes[:, 1:], axis=0)
        # Series with a few channels are shrunk along time alone.
        long = size > 16
        shrink = min(1.0, max_values / (channels * size.prod())) ** (1 / max(long.sum(), 1))
        size = np.where(long, np.maximum(size * shrink, 8), size)
        return cls((int(channels), *(int(side) for side in size)))

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_folded(self) -> bool:
        return not self.is_image and self.shape[0] > MAX_DENSE_WIDTH

    def __call__(self, inputs: Any) -> torch.Tensor:
        if scipy.sparse.issparse(inputs):
            return _from_sparse(inputs)
        if not isinstance(inputs, list):
            return self._fit(as_tensor(inputs))
        if scipy.sparse.issparse(inputs[0]):
            return _from_sparse(scipy.sparse.vstack(inputs))
        tensors = _numeric(inputs, self.prose)
        # Large images are shrunk one at a time, so that a batch of them is never held as floats.
        if len({tensor.shape for tensor in tensors}) == 1 and tensors[0].numel() <= 1 << 16:
            return self._fit(torch.stack(tensors))
        return torch.cat([self._fit(tensor[None]) for tensor in tensors])

    def _fit(self, batch: torch.Tensor) -> torch.Tensor:
        batch = _arithmetic(batch)
        if self.is_image and batch.ndim in (3, 4):
            return resized(channels_first(batch), self.shape)
        if batch[0].numel() != prod(self.shape):
            raise UnreadableInputError(
                f"The inputs differ in size: {self.shape} and {tuple(batch.shape[1:])}. Pass a "
                "model, or embed= a function from a collated batch to features."
            )
        if self.is_folded:
            padding = -prod(self.shape) % MAX_DENSE_WIDTH
            padded = torch.nn.functional.pad(batch.reshape(len(batch), -1).float(), (0, padding))
            return padded.view(len(batch), -1, MAX_DENSE_WIDTH).sum(dim=1)
        return batch.reshape(len(batch), *self.shape)


def _arithmetic(batch: torch.Tensor) -> torch.Tensor:
    return batch.byte() if batch.dtype == torch.bool else batch


def _from_sparse(matrix: Any) -> torch.Tensor:
    if matrix.shape[1] <= MAX_IMAGE_VALUES:
        return _arithmetic(as_tensor(matrix.toarray()))
    entries, width = matrix.tocoo(), min(matrix.shape[1], MAX_SPARSE_WIDTH)
    indices = torch.from_numpy(np.stack([entries.row, entries.col % width]).astype(np.int64))
    values = as_tensor(entries.data).float()
    return torch.sparse_coo_tensor(
        indices, values, (matrix.shape[0], width), check_invariants=False
    ).coalesce()
