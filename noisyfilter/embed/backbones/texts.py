"""Text backbones: encoders, decoders, sentence models, and the text side of models such as CLIP."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from noisyfilter.data.entries import main_entry
from noisyfilter.embed.backbones.loading import Backbone, load, tensors, tower_output
from noisyfilter.embed.backbones.sentences import SentenceHead
from noisyfilter.embed.model import call
from noisyfilter.runtime.extras import require

MAX_TOKENS = 256


def text_backbone(name: str, config: Any, device: torch.device, prose: tuple[str, ...]) -> Backbone:
    tokenizer = require("transformers", "pretrained").AutoTokenizer.from_pretrained(name)
    tokenizer.padding_side = "right"  # On the left, padding would shift the positions.
    if (
        tokenizer.pad_token is None
    ):  # Decoders train without padding. The mask hides whatever it is.
        tokenizer.pad_token = tokenizer.eos_token
    network, head = load(name, config, device), SentenceHead.of(name, device)
    text_config = getattr(config, "text_config", config)
    is_tower = hasattr(network, "get_text_features") or config.model_type.endswith("_text_model")
    positions = getattr(text_config, "max_position_embeddings", MAX_TOKENS)
    length = min(MAX_TOKENS, tokenizer.model_max_length, positions, head.max_tokens or MAX_TOKENS)

    def features(batch: dict[str, Any]) -> torch.Tensor:
        batch = tensors(batch, network)
        if is_tower:
            return tower_output(getattr(network, "get_text_features", network)(**batch))
        return head(call(network, batch)["last_hidden_state"].float(), batch["attention_mask"])

    # SigLIP reads its last position, and was trained with every text padded to one length.
    padding = "max_length" if config.model_type.startswith("siglip") else "longest"
    options = {
        "padding": padding,
        "max_length": length,
        "return_attention_mask": not is_tower or None,
    }
    return Backbone(_Texts(tokenizer, prose, options), features)


@dataclass(frozen=True)
class _Texts:
    tokenizer: Any
    prose: tuple[str, ...]
    options: dict[str, Any]

    def __call__(self, inputs: Any) -> dict[str, np.ndarray]:
        texts = [main_entry(value, self.prose) for value in inputs]
        return dict(self.tokenizer(texts, return_tensors="np", truncation=True, **self.options))
