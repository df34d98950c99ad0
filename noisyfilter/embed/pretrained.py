"""Features from a frozen, pretrained backbone."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from noisyfilter.data.entries import main_entry
from noisyfilter.data.pixels import PixelRange
from noisyfilter.data.tensors import as_tensor
from noisyfilter.embed.contract import Embedder, Embedding, Pass
from noisyfilter.embed.model import call, pooled
from noisyfilter.embed.preparing import prepare_features
from noisyfilter.runtime.checks import check_count
from noisyfilter.runtime.extras import require

BATCH_SIZE, MAX_TOKENS = 64, 256


@dataclass(frozen=True)
class Pretrained(Embedder):
    """A frozen image or text backbone from timm or transformers, run once over the data.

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
        transformers = require("transformers", "pretrained")
        name = os.fspath(self.name)
        example, stack = job.samples.examples(job.rows[:1])[0], job.stack()
        prepare: Any
        if isinstance(main_entry(example, stack.prose), str):
            prepare = _Texts(transformers.AutoTokenizer.from_pretrained(name), stack.prose)
        elif stack.is_image:
            require("torchvision", "pretrained")
            pixels = PixelRange.of(job.samples.read(job.rows[job.sample(512)], stack))
            processor = transformers.AutoImageProcessor.from_pretrained(name)
            prepare = _Pictures(pixels, processor, self.size)
        else:
            raise ValueError(
                "Pretrained embeds images or raw text, got rows of numbers or tokens. Reshape "
                "flat images, or pass the text itself (to NoiseFilter, as view=)."
            )
        config = transformers.AutoConfig.from_pretrained(name)
        # timm saves its head's size here, and transformers then cannot load it without the head.
        (getattr(config, "model_args", None) or {}).pop("num_classes", None)
        backbone = transformers.AutoModel.from_pretrained(name, config=config).to(job.device).eval()

        resizable = "interpolate_pos_encoding" in inspect.signature(backbone.forward).parameters
        options = {"interpolate_pos_encoding": True} if self.size and resizable else {}

        def features(batch: dict[str, Any]) -> torch.Tensor:
            batch = {**batch, **options}
            with job.network_precision():
                return _summary(call(backbone, batch), batch, backbone)

        embedded = job.samples.map(features, job.rows, prepare, chunk_size=BATCH_SIZE)
        return Embedding(prepare_features(job, embedded), name)


def _summary(output: Mapping[str, Any], batch: dict[str, Any], backbone: Any) -> torch.Tensor:
    if "input_ids" in batch:
        return pooled(output["last_hidden_state"], batch)
    # A dense pooler is untrained in many checkpoints; the class token before it never is.
    if hasattr(getattr(backbone, "pooler", None), "dense") or "pooler_output" not in output:
        hidden = output["last_hidden_state"]
        return pooled(hidden[:, 0] if hidden.ndim == 3 else hidden)
    return pooled(output["pooler_output"])


@dataclass(frozen=True)
class _Texts:
    tokenizer: Any
    prose: tuple[str, ...]

    def __call__(self, inputs: Any) -> dict[str, Any]:
        texts = [main_entry(value, self.prose) for value in inputs]
        options = {"padding": True, "truncation": True, "max_length": MAX_TOKENS}
        return dict(self.tokenizer(texts, return_tensors="pt", **options))


@dataclass(frozen=True)
class _Pictures:
    pixels: PixelRange
    processor: Any
    size: int | None

    def __call__(self, inputs: Any) -> dict[str, Any]:
        pictures = [self.pixels.picture(value) for value in inputs]
        if self.size is None:
            return dict(self.processor(images=pictures, return_tensors="pt"))
        config = getattr(self.processor, "data_config", None)  # Only timm's processors have one.
        mean, spread = (
            torch.tensor(config[part] if config else getattr(self.processor, f"image_{part}"))
            for part in ("mean", "std")
        )
        size = (self.size, self.size)
        batch = torch.stack([as_tensor(picture.resize(size)) for picture in pictures])
        return {"pixel_values": ((batch / 255 - mean) / spread).permute(0, 3, 1, 2)}
