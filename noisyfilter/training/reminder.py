"""Noticing a loop that goes on without calling ``step``."""

import warnings
from typing import Any

import numpy as np
import torch

# Into the third epoch: a second round over the training rows is often an evaluation.
EPOCHS = 2.5
FORGOTTEN = (
    "noisyfilter: The training loader is in its third epoch without a call to step, so its "
    "samples are not being judged. Call cleaner.step(epoch) before each epoch."
)


class Reminder:
    """Counts down the training samples that a dataset serves, in memory that its workers share."""

    def __init__(self, size: int) -> None:
        # Eight bytes for the count, then one a row: whether it is trained on.
        self._memory = torch.from_numpy(np.zeros(8 + size, np.uint8))
        self._attach()

    def wind(self, rows: np.ndarray, epoch_size: int) -> None:
        trained = self._memory.numpy()[8:]
        trained[:] = 0
        trained[rows] = 1
        self._left[0] = int(EPOCHS * epoch_size)

    def count(self, first_row: int, samples: int) -> None:
        left = self._left[0]
        if left > 0 and self._trained[first_row]:
            self._left[0] = left - samples
            if left <= samples:
                warnings.warn(FORGOTTEN, stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        return {"_memory": self._memory}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._memory = state["_memory"]
        self._attach()

    def _attach(self) -> None:
        memory = self._memory.share_memory_().numpy()
        self._left, self._trained = memory[:8].view(np.int64).data, memory[8:].data
