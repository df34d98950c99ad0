"""Measuring time and peak memory."""

import logging
import multiprocessing
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np


def quiet() -> None:
    logging.getLogger("noisyfilter").setLevel(logging.WARNING)
    warnings.simplefilter("ignore")


def timed(work: Callable[..., Any], *arguments: Any, repeats: int = 1, **options: Any):
    """The median time, and the outcome."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        outcome = work(*arguments, **options)
        times.append(time.perf_counter() - started)
    return float(np.median(times)), outcome


def _start() -> None:
    quiet()
    multiprocessing.set_start_method("fork", force=True)  # cleanlab's workers need it.


def in_own_process(work: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
    """So that the peak memory is this work's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start) as pool:
        return pool.submit(work, *arguments).result()


def peak_gib() -> str:
    status = Path("/proc/self/status").read_text()
    return f"{int(status.split('VmHWM:')[1].split()[0]) / 2**20:.2f}"
