"""Choosing what to embed from an input with several entries, and counting a text's words."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import torch
lazy from sklearn.feature_extraction.text import HashingVectorizer

TOKEN_BUCKETS = 4096
# Chinese and Japanese put no space between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
MIN_PROSE_WORDS = 3


def is_pil(value: Any) -> bool:
    return hasattr(value, "getbands")


def is_prose(texts: Sequence[str]) -> bool:
    words = sum(len(_WORD.findall(re.sub(r"[!-/:-@]", "", text))) for text in texts)
    return words >= MIN_PROSE_WORDS * len(texts)


def prose_keys(inputs: Sequence[Any]) -> tuple[str, ...]:
    """The entries that hold free text, as opposed to an id, a file name or the label's name."""

    def holds_prose(key: str) -> bool:
        texts = [value[key] for value in inputs if isinstance(value.get(key), str)]
        return is_prose(texts) and 2 * len(set(texts)) > len(inputs)

    return tuple(filter(holds_prose, inputs[0])) if isinstance(inputs[0], Mapping) else ()


def main_entry(value: Any, prose: tuple[str, ...] = ()) -> Any:
    """From a dict or tuple: the tokens, the largest array, the ``prose``, or the single values."""
    if isinstance(value, tuple | list) and value and getattr(value[0], "ndim", False):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return value
    if "input_ids" in value:
        tokens = np.asarray(value["input_ids"]).ravel()
        if "attention_mask" in value:
            tokens = tokens[np.asarray(value["attention_mask"]).ravel() != 0]
        buckets = tokens.astype(np.int64) % TOKEN_BUCKETS
        return np.bincount(buckets, minlength=TOKEN_BUCKETS).astype(np.float32)
    sizes = {name: _size(entry) for name, entry in value.items()}
    if max(sizes.values(), default=0) > 1:
        return value[max(sizes, key=sizes.__getitem__)]
    texts = [value[name] for name in prose or value if isinstance(value.get(name), str)]
    numbers = [float(value[name]) for name, size in sizes.items() if size]
    return " ".join(texts) if prose or len(numbers) <= len(texts) else numbers


def word_counts(texts: list[str]) -> np.ndarray:
    return sparse_word_counts(texts).toarray()


def sparse_word_counts(texts: list[str]) -> Any:
    options = {"token_pattern": _WORD.pattern, "alternate_sign": False, "norm": None}
    hashing = HashingVectorizer(n_features=TOKEN_BUCKETS, dtype=np.float32, **options)
    return hashing.transform(texts)


def _size(entry: Any) -> int:
    if is_pil(entry):
        return int(entry.width * entry.height)
    if isinstance(entry, torch.Tensor):
        return entry.numel()
    try:
        array = np.asarray(entry)
    except ValueError:  # Ragged lists, such as polygons.
        return 0
    return array.size if array.dtype.kind in "biuf" else 0
