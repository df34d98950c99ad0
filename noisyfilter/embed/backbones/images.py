"""Image backbones: timm, transformers, and the image side of models such as CLIP."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from noisyfilter.data.pixels import PixelRange
from noisyfilter.embed.backbones.loading import Backbone, load, tensors, tower_output
from noisyfilter.embed.taps import pooled
from noisyfilter.runtime.extras import require


def image_backbone(
    name: str, config: Any, device: torch.device, pixels: PixelRange, size: int | None
) -> Backbone:
    require("torchvision", "pretrained")
    processor = require("transformers", "pretrained").AutoImageProcessor.from_pretrained(name)
    if hasattr(config, "mask_ratio"):  # A masked autoencoder hides patches even in evaluation.
        config.mask_ratio = 0.0
    network = load(name, config, device)
    run = getattr(network, "get_image_features", network.forward)
    options = {}
    if size and hasattr(getattr(network, "timm_model", None), "set_input_size"):
        network.timm_model.set_input_size(img_size=(size, size))
        network.to(device).eval()
    elif size and "interpolate_pos_encoding" in inspect.signature(network.forward).parameters:
        options["interpolate_pos_encoding"] = True

    def features(batch: dict[str, Any]) -> torch.Tensor:
        output = run(**tensors(batch, network), **options)
        if hasattr(network, "get_image_features") or "image_embeds" in output:
            return tower_output(output)
        # A dense pooler is untrained in many checkpoints; the class token before it never is.
        if hasattr(getattr(network, "pooler", None), "dense") or "pooler_output" not in output:
            hidden = output["last_hidden_state"]
            return pooled(hidden[:, 0] if hidden.ndim == 3 else hidden)
        return pooled(output["pooler_output"])

    return Backbone(_Pictures(pixels, processor, size), features)


@dataclass(frozen=True)
class _Pictures:
    pixels: PixelRange
    processor: Any
    size: int | None

    def __call__(self, inputs: Any) -> dict[str, np.ndarray]:
        pictures = [self.pixels.picture(value) for value in inputs]
        if self.size is None:
            batch = self.processor(images=pictures, return_tensors="pt")
            return {name: values.numpy() for name, values in batch.items()}
        config = getattr(self.processor, "data_config", None)  # Only timm's processors have one.
        mean, spread = (
            np.array(config[part] if config else getattr(self.processor, f"image_{part}"), "f")
            for part in ("mean", "std")
        )
        size = (self.size, self.size)
        values = np.stack([np.asarray(picture.resize(size), "f") for picture in pictures])
        return {"pixel_values": ((values / 255 - mean) / spread).transpose(0, 3, 1, 2)}
