"""Getting pictures back from images that were scaled or normalised for a network."""

from dataclasses import dataclass
from typing import Any

import torch

from noisyfilter.data.entries import is_pil, main_entry
from noisyfilter.data.tensors import as_tensor, channels_first, opaque
from noisyfilter.runtime.extras import require


@dataclass(frozen=True)
class PixelRange:
    """The values of black and of white in each channel."""

    low: torch.Tensor
    high: torch.Tensor

    @classmethod
    def of(cls, images: torch.Tensor) -> PixelRange:
        """From a sample of shape (n, channels, height, width)."""
        low, high = (
            images.amin(dim=(0, 2, 3)).float().cpu(),
            images.amax(dim=(0, 2, 3)).float().cpu(),
        )
        if low.min() < 0:  # Normalised by channel. Some pixel in the sample is black, some white.
            return cls(low[:, None, None], torch.maximum(high, low + 1e-12)[:, None, None])
        peak = float(high.max())
        white = 1.0 if peak <= 1.001 else 255.0 if 64 < peak <= 255.5 else peak
        return cls(torch.tensor(0.0), torch.tensor(white))

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        low, high = self.low.to(images.device), self.high.to(images.device)
        return (images.float() - low) / (high - low)

    def picture(self, value: Any) -> Any:
        """One input as an RGB PIL image."""
        value = main_entry(value)
        if is_pil(value) and value.mode != "F" and not value.mode.startswith("I"):
            return opaque(value)
        image = self(channels_first(as_tensor(value)[None]))[0]
        if len(image) in (2, 4) and (image[:-1] == image[:-1, :1, :1]).all():
            image = image[-1:]  # Only the alpha channel shows anything.
        image = image[:3] if len(image) >= 3 else image[:1].expand(3, -1, -1)
        pixels = image.clamp(0, 1).mul(255).round().byte().permute(1, 2, 0).cpu().numpy()
        return require("PIL.Image", "report").fromarray(pixels)
