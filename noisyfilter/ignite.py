"""The filter as an Ignite handler."""

from typing import Any

from noisyfilter.runtime.extras import require
from noisyfilter.training.hosting import end_run, latest_figures, step_figures
from noisyfilter.training.noise_filter import NoiseFilter

STATE_KEY = "noisyfilter"


def attach(engine: Any, cleaner: NoiseFilter) -> None:
    """Run ``cleaner`` before each of the engine's epochs.

    Each pass's figures go to ``engine.logger`` and ``engine.state.metrics``. The decisions become
    part of ``engine.state_dict()``, so attach before loading a checkpoint.
    """
    events = require("ignite.engine", "ignite").Events
    engine.state_dict_user_keys.append(STATE_KEY)
    saved = cleaner.state_dict()
    setattr(engine.state, STATE_KEY, saved)

    def step() -> None:
        nonlocal saved
        restored = getattr(engine.state, STATE_KEY, saved)
        if restored is not saved:
            cleaner.load_state_dict(restored)
        figures = step_figures(cleaner, engine.state.epoch - 1)
        engine.state.metrics.update(latest_figures(cleaner))  # Ignite does not save its metrics.
        if figures:
            engine.logger.info("Epoch[%d] %s", engine.state.epoch, figures)
        saved = cleaner.state_dict()
        setattr(engine.state, STATE_KEY, saved)

    engine.add_event_handler(events.EPOCH_STARTED, step)
    engine.add_event_handler(events.COMPLETED, lambda: end_run(cleaner))
