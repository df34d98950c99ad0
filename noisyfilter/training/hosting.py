"""What the framework callbacks share."""

import inspect
from typing import Any

from noisyfilter.results.result import Result
from noisyfilter.training.noise_filter import NoiseFilter
from noisyfilter.training.summary import hold_summary, log_summary


class Host:
    """Holds ``NoiseFilter``'s keywords until the framework has a loader and a model to offer."""

    def __init__(self, **options: Any) -> None:
        inspect.signature(NoiseFilter).bind(None, None, **options)  # Catches a misspelt keyword.
        self._options = options
        self._cleaner: NoiseFilter | None = None

    @property
    def cleaner(self) -> NoiseFilter:
        if self._cleaner is None:
            raise RuntimeError("The filter has not run yet: start training first.")
        return self._cleaner

    @property
    def result(self) -> Result:
        return self.cleaner.result

    @property
    def history(self) -> list[dict[str, Any]]:
        return self._cleaner.history if self._cleaner else []


def end_run(cleaner: NoiseFilter) -> None:
    hold_summary(cleaner._state)
    log_summary()


def step_figures(cleaner: NoiseFilter, epoch: int) -> dict[str, float]:
    """Step, and return a new pass's figures under names for a logger."""
    passes = len(cleaner.history)
    cleaner.step(epoch)
    return latest_figures(cleaner) if len(cleaner.history) > passes else {}


def latest_figures(cleaner: NoiseFilter) -> dict[str, float]:
    return {
        f"noisyfilter/{name}": float(value)
        for row in cleaner.history[-1:]
        for name, value in row.items()
        if name != "epoch"
    }
