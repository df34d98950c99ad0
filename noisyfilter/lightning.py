"""The filter as a Lightning callback."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from torch import nn

from noisyfilter.runtime.extras import require
from noisyfilter.training.checkpoint import OtherDataError
from noisyfilter.training.hosting import Host, end_run, step_figures
from noisyfilter.training.noise_filter import NoiseFilter

if TYPE_CHECKING:
    import lightning.pytorch as pl
else:
    pl = require("lightning.pytorch", "lightning")


class NoiseFilterCallback(Host, pl.Callback):
    """Filters the training loader before each epoch. Takes :class:`NoiseFilter`'s keywords.

    Once training has begun it has ``result``, ``history``, and the filter itself as ``cleaner``.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._loader: Any = None
        self._restored: dict[str, Any] = {}

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._loader = None  # The last fit may have been cut off.

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._step(trainer, pl_module)

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._step(trainer, pl_module)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._loader = None
        end_run(self.cleaner)

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._restored = {}  # Validating a checkpoint restores it too, but not for the next fit.

    def state_dict(self) -> dict[str, Any]:
        return self._restored or (self._cleaner.state_dict() if self._cleaner else {})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict  # The loader does not exist yet.

    def _step(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        loader = trainer.train_dataloader
        is_new = loader is not self._loader
        if is_new:
            self._adopt(loader, module, self._cleaner if trainer.current_epoch > 0 else None)
        with trainer.precision_plugin.forward_context():
            figures = step_figures(self.cleaner, trainer.current_epoch)
        for logger in trainer.loggers if figures else ():
            logger.log_metrics(figures, trainer.global_step)
        if is_new and self._loader.num_workers and self._options.get("action") != "report":
            _discard_prefetched(trainer, self._loader)

    def _adopt(self, loader: Any, module: pl.LightningModule, earlier: NoiseFilter | None) -> None:
        is_reloaded = self._loader is not None and earlier is not None
        if not (is_reloaded and self.cleaner._covers(loader)):
            self._cleaner = NoiseFilter(loader, _network(module), **self._options)
            if self._restored:
                self.cleaner.load_state_dict(self._restored)
            elif earlier:
                with suppress(OtherDataError):  # A reloaded loader may bring new data.
                    self.cleaner.load_state_dict(earlier.state_dict())
        self._loader, self._restored = loader, {}


def _network(module: pl.LightningModule) -> nn.Module:
    """A module that defines only ``training_step`` usually holds one network."""
    networks = [part for part in module.children() if next(part.parameters(), None) is not None]
    has_forward = type(module).forward is not pl.LightningModule.forward
    return module if has_forward or len(networks) != 1 else networks[0]


def _discard_prefetched(trainer: pl.Trainer, loader: Any) -> None:
    # Lightning starts a new loader's workers before any hook can see it, and has no public way
    # to start them again.
    if hasattr(loader, "state_dict"):
        loader.load_state_dict(loader.state_dict())  # A stateful loader keeps its place.
    fetcher: Any = trainer.fit_loop._data_fetcher
    iter(fetcher)
