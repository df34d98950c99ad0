"""Embedders: from inputs to the features in which neighbours are found."""

from typing import Any

from noisyfilter.embed.auto import Auto
from noisyfilter.embed.autoencoder import CAE
from noisyfilter.embed.contract import Embedder, Embedding, Pass
from noisyfilter.embed.direct import AsGiven, Function
from noisyfilter.embed.model import ModelFeatures
from noisyfilter.embed.pca import PCA
from noisyfilter.embed.pretrained import Pretrained

__all__ = ["CAE", "PCA", "Embedder", "Embedding", "ModelFeatures", "Pass", "Pretrained"]


def choose_embedder(embed: Any) -> Embedder:
    if embed is None:
        return AsGiven()
    if isinstance(embed, str) and embed == "auto":
        return Auto()
    if isinstance(embed, PCA | CAE | ModelFeatures | Pretrained):
        return embed
    if callable(embed) and not isinstance(embed, type):
        return Function(embed)
    raise ValueError(
        "embed must be 'auto', None, PCA(), CAE(), ModelFeatures(), Pretrained(name) or a "
        f"function from a batch to features; got {embed!r}."
    )
