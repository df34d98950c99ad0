"""Audio backbones, such as wav2vec2 and Whisper's encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from math import ceil
from typing import Any

import numpy as np
import torch
lazy from scipy.signal import resample_poly

from noisyfilter.data.entries import main_entry
from noisyfilter.data.tensors import as_tensor
from noisyfilter.embed.backbones.loading import Backbone, load, tensors
from noisyfilter.runtime.extras import require

BATCH_SIZE = 8
# Shorter clips would not fill a network's first window. Longer ones are cut, as Whisper cuts them.
MIN_SECONDS, MAX_SECONDS = 0.05, 30


def is_audio_model(config: Any) -> bool:
    transformers = require("transformers", "pretrained")
    return type(config) in transformers.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING


def audio_backbone(name: str, config: Any, device: torch.device) -> Backbone:
    extractor = require("transformers", "pretrained").AutoFeatureExtractor.from_pretrained(name)
    network = load(name, config, device)

    def features(groups: list[tuple[dict[str, Any], float]]) -> torch.Tensor:
        rows = []
        for batch, heard in groups:
            output = network(**tensors(batch, network))
            frames = output["last_hidden_state"].float()
            mean = frames[:, : ceil(heard * frames.shape[1])].mean(dim=1)
            rows.append(output.get("pooler_output", mean).float())
        return torch.cat(rows)

    return Backbone(_Clips(extractor), features, BATCH_SIZE)


@dataclass(frozen=True)
class _Clips:
    """Batches of clips of one length, each with the share of its frames that holds sound.

    Padding to a common length would change what wav2vec2 makes of the shorter clips.
    """

    extractor: Any

    def __call__(self, inputs: Any) -> list[tuple[dict[str, np.ndarray], float]]:
        rate, groups = self.extractor.sampling_rate, []
        for length, clips in groupby((_waveform(value, rate) for value in inputs), len):
            batch = self.extractor(list(clips), sampling_rate=rate, return_tensors="np")
            window = getattr(self.extractor, "n_samples", length)  # Whisper pads all to 30 s.
            groups.append((dict(batch), length / window))
        return groups


def _waveform(value: Any, rate: int) -> np.ndarray:
    """Mono floats at ``rate``. A clip that names no rate of its own is taken to have it."""
    value, own_rate = (value.get("audio", value) if isinstance(value, Mapping) else value), rate
    if isinstance(value, Mapping):
        own_rate = int(value.get("sampling_rate", rate))
    elif hasattr(value, "get_all_samples"):  # The decoder that Hugging Face datasets serve.
        decoded = value.get_all_samples()
        value, own_rate = decoded.data, decoded.sample_rate
    samples = as_tensor(main_entry(value)).cpu()
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and min(samples.shape) > 8):
        raise ValueError(
            "An audio backbone needs waveforms, as (samples,) or (channels, samples); got the "
            f"shape {tuple(samples.shape)}. For NoiseFilter, pass them as view=."
        )
    full_scale = 1 if samples.is_floating_point() else torch.iinfo(samples.dtype).max + 1
    wave = samples.float().numpy() / full_scale
    wave = (wave.mean(axis=np.argmin(wave.shape)) if wave.ndim == 2 else wave)[
        : MAX_SECONDS * own_rate
    ]
    if own_rate != rate:
        wave = resample_poly(wave, rate, own_rate)
    return np.pad(wave, (0, max(0, int(MIN_SECONDS * rate) - len(wave)))).astype(np.float32)
