"""From token features to one row a text, as a sentence-transformers model's own files say."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from noisyfilter.runtime.extras import require

# Each mode, and its switch in older files. They are joined in this order.
_MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


@dataclass(frozen=True)
class SentenceHead:
    """Pooling, then any further layers. A model without such files has the mean of its tokens."""

    modes: list[str]
    layers: list[Callable[[torch.Tensor], torch.Tensor]]
    max_tokens: int | None

    @classmethod
    def of(cls, name: str, device: torch.device) -> SentenceHead:
        modes = ["mean"]
        layers: list[Callable[[torch.Tensor], torch.Tensor]] = []
        for module in _settings(name, "modules.json") or ():
            kind, folder = module["type"].rpartition(".")[2], module["path"]
            if kind == "Pooling":
                modes = _modes(_settings(name, f"{folder}/config.json")) or modes
            elif kind == "Dense":
                layers += [layer.to(device) for layer in _dense(name, folder)]
            elif kind == "Normalize":
                layers.append(nn.functional.normalize)
            elif kind != "Transformer":
                raise ValueError(
                    f"{name} has a {kind} module, which Pretrained cannot run. Pass "
                    "embed=SentenceTransformer(name).encode in its place."
                )
        lengths = _settings(name, "sentence_bert_config.json") or {}
        return cls(modes, layers, lengths.get("max_seq_length"))

    def __call__(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        features = torch.cat([_pool(mode, tokens, mask) for mode in self.modes], dim=1)
        for layer in self.layers:
            features = layer(features)
        return features.float()


def _pool(mode: str, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Texts are padded on the right."""
    if mode == "max":
        return tokens.masked_fill(mask[..., None] == 0, -1e9).amax(dim=1)
    places, counts = mask.cumsum(dim=1) * mask, mask.sum(dim=1, keepdim=True).clamp(min=1)
    weights = {
        "cls": places == 1,
        "mean": mask / counts,
        "mean_sqrt_len_tokens": mask / counts.sqrt(),
        "weightedmean": places / (counts * (counts + 1) / 2),
        "lasttoken": places == counts,
    }[mode]
    return (tokens * weights[..., None]).sum(dim=1)


def _modes(settings: dict[str, Any]) -> list[str]:
    if named := settings.get("pooling_mode"):
        return [named] if isinstance(named, str) else list(named)
    return [mode for mode, switch in _MODES.items() if settings.get(f"pooling_mode_{switch}")]


def _dense(name: str, folder: str) -> list[nn.Module]:
    settings = _settings(name, f"{folder}/config.json")
    path = _file(name, f"{folder}/model.safetensors") or _file(name, f"{folder}/pytorch_model.bin")
    weights = require("transformers.modeling_utils", "pretrained").load_state_dict(path)
    linear = nn.Linear(settings["in_features"], settings["out_features"], settings["bias"])
    linear.load_state_dict({key.removeprefix("linear."): value for key, value in weights.items()})
    return [linear, getattr(nn, settings["activation_function"].rpartition(".")[2])()]


def _settings(name: str, file: str) -> Any:
    path = _file(name, file)
    return path and json.loads(Path(path).read_bytes())


def _file(name: str, file: str) -> str | None:
    """A file of a local or Hub model, if it has one."""
    cached_file = require("transformers.utils", "pretrained").cached_file
    return cached_file(name, file, _raise_exceptions_for_missing_entries=False)
