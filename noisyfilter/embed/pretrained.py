"""Features from a frozen, pretrained backbone."""

import os
from dataclasses import dataclass
from typing import Any

import torch

from noisyfilter.data.pixels import PixelRange
from noisyfilter.embed.backbones.audio import audio_backbone, is_audio_model
from noisyfilter.embed.backbones.images import image_backbone
from noisyfilter.embed.backbones.loading import Backbone
from noisyfilter.embed.backbones.texts import text_backbone
from noisyfilter.embed.contract import Embedder, Embedding, Pass
from noisyfilter.embed.preparing import prepare_features
from noisyfilter.runtime.checks import check_count
from noisyfilter.runtime.extras import require


@dataclass(frozen=True)
class Pretrained(Embedder):
    """A frozen image, text or audio backbone from timm or transformers, run once over the data.

    Images that were scaled or normalised for another network are turned back into pictures, and
    then get the backbone's own preprocessing. Needs the ``pretrained`` extra.

    Args:
        name: A Hugging Face Hub name, such as ``"facebook/dinov2-small"`` or
            ``"timm/resnet18.a1_in1k"``, which is downloaded on first use; or a local folder.
        size: Run images at this side length in place of the backbone's own. Smaller is faster.
    """

    name: str | os.PathLike[str]
    size: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            check_count("size", self.size, low=16)

    def embed(self, job: Pass) -> Embedding:
        return Embedding(prepare_features(job, self.read(job)), os.fspath(self.name))

    def read(self, job: Pass) -> torch.Tensor:
        """The backbone's own features of the job's rows."""
        backbone = self._backbone(job)

        def features(batch: Any) -> torch.Tensor:
            with job.network_precision():
                return backbone.features(batch)

        return job.samples.map(features, job.rows, backbone.prepare, chunk_size=backbone.batch_size)

    def _backbone(self, job: Pass) -> Backbone:
        name = os.fspath(self.name)
        config = require("transformers", "pretrained").AutoConfig.from_pretrained(name)
        if is_audio_model(config):
            return audio_backbone(name, config, job.device)
        stack = job.stack()
        if stack.is_text:
            return text_backbone(name, config, job.device, stack.prose)
        if stack.is_image:
            pixels = PixelRange.of(job.samples.read(job.rows[job.sample(512)], stack))
            return image_backbone(name, config, job.device, pixels, self.size)
        raise ValueError(
            f"Pretrained embeds images or raw text with {name}, got rows of numbers or tokens. "
            "Reshape flat images, or pass the text itself (to NoiseFilter, as view=)."
        )
