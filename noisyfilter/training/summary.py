"""What a run did, and how sure it is, said once at its end."""

import atexit

from noisyfilter.results import summary
from noisyfilter.runtime.console import is_main_process, logger
from noisyfilter.training.checkpoint import State

# A plain loop never says that it is over, so the latest run's summary waits for the exit.
_waiting: list[str] = []


def run_summary(state: State) -> str:
    if state.findings is None:
        return "No pass has run yet."
    epochs = ", ".join(str(row["epoch"]) for row in state.history[-12:])
    seconds = sum(row["seconds"] for row in state.history)
    passes = f"{len(state.history)} pass(es) took {seconds:.1f} s, lately at epoch(s) {epochs}."
    return " ".join([passes, summary.headline(state.findings), summary.outcome(state.findings)])


def hold_summary(state: State) -> None:
    _waiting[:] = [run_summary(state)] if is_main_process() else []


@atexit.register
def log_summary() -> None:
    while _waiting:
        logger.info("end of run: %s", _waiting.pop())
