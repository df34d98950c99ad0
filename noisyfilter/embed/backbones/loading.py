"""Loading a backbone, and what each kind of input makes of one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from noisyfilter.data.samples import Prepare
from noisyfilter.embed.model import moved
from noisyfilter.runtime.extras import require


class Backbone(NamedTuple):
    """``prepare`` runs in the loader's workers, and ``features`` on what it returns.

    Batches are NumPy arrays, which come through a pipe. Tensors would come through shared
    memory, of which a container has 64 MB.
    """

    prepare: Prepare
    features: Callable[[Any], torch.Tensor]
    batch_size: int = 64


def load(name: str, config: Any, device: torch.device) -> Any:
    """The network without its head, in evaluation mode."""
    transformers = require("transformers", "pretrained")
    # timm saves its head's size here, and transformers then cannot load it without the head.
    (getattr(config, "model_args", None) or {}).pop("num_classes", None)
    saved_as = (config.architectures or [""])[0]
    # AutoModel knows not every single tower, and would drop a tower's projection.
    is_tower = saved_as.endswith(("TextModel", "VisionModel", "WithProjection", "EncoderModel"))
    kind = getattr(transformers, saved_as) if is_tower else transformers.AutoModel
    network = kind.from_pretrained(name, config=config)
    if config.is_encoder_decoder:
        network = network.get_encoder()
    return network.to(device).eval()


def tensors(batch: dict[str, Any], network: torch.nn.Module) -> dict[str, Any]:
    """On the network's device, and in its precision."""
    weight = next(network.parameters())
    batch = {name: torch.as_tensor(values) for name, values in batch.items()}
    return moved(batch, weight.device, weight.dtype)


def tower_output(output: Any) -> torch.Tensor:
    """The embedding of one side of a model such as CLIP, projected if it has a projection."""
    if isinstance(output, torch.Tensor):
        return output.float()
    names = ("image_embeds", "text_embeds", "pooler_output")
    return next(output[name] for name in names if name in output).float()
