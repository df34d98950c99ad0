"""The filter as a callback for the Hugging Face Trainer."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from noisyfilter.pipeline import warn
from noisyfilter.runtime.extras import require
from noisyfilter.runtime.storage import replacing
from noisyfilter.training.hosting import Host, end_run, step_figures
from noisyfilter.training.noise_filter import NoiseFilter

if TYPE_CHECKING:
    import transformers
else:
    transformers = require("transformers", "transformers")

STATE_FILE = "noisyfilter.pt"


class NoiseFilterCallback(Host, transformers.TrainerCallback):
    """Filters the training set before each epoch. Takes :class:`NoiseFilter`'s keywords.

    Once training has begun it has ``result``, ``history``, and the filter itself as ``cleaner``.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._trainer: Any = None
        self._trial: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        call = _running_train_call()
        self._trainer, self._trial = call["self"], call.get("trial")
        self._cleaner = NoiseFilter(kwargs["train_dataloader"], kwargs["model"], **self._options)
        if call["resume_from_checkpoint"] is None:
            return
        path = Path(call["resume_from_checkpoint"], STATE_FILE)
        if not path.exists():
            warn([f"{path} does not exist, so the filter starts afresh."])
            return
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError) as error:
            raise ValueError(f"{path} is cut off or damaged: {error}") from error
        self.cleaner.load_state_dict(saved)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        figures = step_figures(self.cleaner, int(state.epoch or 0))
        if figures:
            self._trainer.log(figures)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        end_run(self.cleaner)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if args.should_save and self._cleaner:
            run = self._trainer._get_output_dir(self._trial)
            with replacing(Path(run, f"checkpoint-{state.global_step}", STATE_FILE)) as file:
                torch.save(self.cleaner.state_dict(), file)


def _running_train_call() -> dict[str, Any]:
    """Callbacks are told neither their Trainer, which logs, nor the checkpoint it resumes from."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        names = frame.f_locals
        if (
            isinstance(names.get("self"), transformers.Trainer)
            and "resume_from_checkpoint" in names
        ):
            return dict(names)
    raise RuntimeError("NoiseFilterCallback works only inside Trainer.train().")
