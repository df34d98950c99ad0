"""From a list of items to a batch of their inputs. These run in the loader's workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.data import default_collate

from noisyfilter.data.items import Items, LabelKey, input_of, inputs_of, label_key
from noisyfilter.data.samples import Prepare
from noisyfilter.runtime.isolation import own_randomness

# Enough to catch a collate function that mixes only one batch in five.
MIXING_TRIALS = 32


@dataclass(frozen=True)
class Prepared:
    label: LabelKey
    prepare: Prepare

    def __call__(self, items: Items) -> Any:
        return self.prepare(inputs_of(items, self.label))


@dataclass(frozen=True)
class Collated:
    """The inputs as the user's collate function batches them."""

    label: LabelKey
    collate: Callable[[list[Any]], Any]
    one_by_one: bool = False

    @classmethod
    def unmixed(
        cls, label: LabelKey, collate: Callable[[list[Any]], Any], items: Callable[[], list[Any]]
    ) -> Collated:
        """If ``collate`` draws at random, as mixup and cutmix do, keep the samples apart."""
        plain = cls(label, collate)
        if collate is default_collate:
            return plain
        sums = set()
        for trial in range(MIXING_TRIALS):
            with own_randomness(trial):
                batch = plain(items())
            parts = batch.values() if isinstance(batch, Mapping) else [batch]
            mixable = [p for p in parts if isinstance(p, torch.Tensor) and p.ndim > 1]
            sums.add(repr([part[0].double().sum().item() for part in mixable]))
        return replace(plain, one_by_one=len(sums) > 1)

    def __call__(self, items: Items) -> Any:
        if self.collate is default_collate:  # Labels such as None would not collate.
            inputs = inputs_of(items, self.label)
            return default_collate(inputs) if isinstance(inputs, list) else inputs
        items = list(items)
        key = label_key(items[0], self.label)
        if not self.one_by_one:
            return input_of(self.collate(items), key)
        # A sample mixed with itself is unchanged. Some mixers need an even batch.
        pairs = [input_of(self.collate([item, item]), key) for item in items]
        return default_collate([_first(pair) for pair in pairs])


def _first(batch: Any) -> Any:
    return {key: part[0] for key, part in batch.items()} if isinstance(batch, Mapping) else batch[0]
