"""What the library prints: one log line a pass, and a bar on long work."""

import logging
import sys
from collections.abc import Iterable

from tqdm.auto import tqdm
from tqdm.std import TqdmDefaultWriteLock
lazy import torch.distributed as dist


class _Bar(tqdm):
    """tqdm's own lock would start a helper process, and fix multiprocessing's start method."""


_Bar.set_lock(TqdmDefaultWriteLock.th_lock)


class _UntilConfigured(logging.Handler):
    """Most training scripts never set up logging, and should still see what a pass did."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            _Bar.write(f"noisyfilter: {record.getMessage()}", file=sys.stderr)


logger = logging.getLogger("noisyfilter")
logger.addHandler(_UntilConfigured())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def is_main_process() -> bool:
    return not (dist.is_available() and dist.is_initialized()) or dist.get_rank() == 0


def progress[T](steps: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    """Show a bar once the work has taken two seconds."""
    if not (is_main_process() and logger.isEnabledFor(logging.INFO)):
        return steps
    interval = 0.2 if sys.stderr.isatty() else 10
    bar: Iterable[T] = _Bar(steps, title, total, leave=False, delay=2, mininterval=interval)
    return bar
