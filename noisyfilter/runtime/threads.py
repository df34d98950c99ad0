"""Sharing the CPU's cores between libraries that each bring threads of their own."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from noisyfilter.runtime.console import progress


def single_threaded_numpy() -> Any:
    """A context for small work in NumPy and SciPy, whose idle threads would spin beside torch's."""
    return _pools().select(prefix="libscipy_openblas").limit(limits=1)


def side_by_side(work: Callable[[int], None], costs: Sequence[float], title: str = "") -> None:
    """``work`` on each part. Small parts share several cores badly, so they get one each."""
    cores = torch.get_num_threads()
    fair_share = sum(costs) / (2 * cores) if cores > 1 else 0
    for part in progress([part for part, cost in enumerate(costs) if cost >= fair_share], title):
        work(part)
    if small := [part for part, cost in enumerate(costs) if cost < fair_share]:
        list(progress(core_each(work, small), title, len(small)))


def core_each[P, R](work: Callable[[P], R], parts: Sequence[P]) -> Iterator[R]:
    """``map``, with one core for each part."""
    cores = min(torch.get_num_threads(), len(parts))
    if cores < 2:
        yield from map(work, parts)
        return
    openmp = _pools().select(user_api="openmp")

    def take_one_core() -> None:
        torch.get_num_threads()  # On a thread's first call, torch would undo the limit.
        openmp.limit(limits=1)

    # The mode belongs to a thread, and tensors made under it can be written only under it.
    work = torch.inference_mode(torch.is_inference_mode_enabled())(work)
    # scikit-learn swaps the warning filters, and threads would put them back in any order.
    with warnings.catch_warnings(), ThreadPoolExecutor(cores, initializer=take_one_core) as pool:
        yield from pool.map(work, parts)


def map_on[P, R](device: torch.device, work: Callable[[P], R], parts: Sequence[P]) -> Iterator[R]:
    """Side by side on a CPU. A GPU gets one part at a time, on the caller's stream."""
    return core_each(work, parts) if device.type == "cpu" else map(work, parts)


def _pools() -> ThreadpoolController:
    # Looking takes 10 ms, and only an import brings a new library.
    return _loaded_pools(len(sys.modules))


@lru_cache(maxsize=1)
def _loaded_pools(modules: int) -> ThreadpoolController:
    return ThreadpoolController()
