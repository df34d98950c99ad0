"""Keeping a pass from leaving a trace on the training run around it."""

import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch


def shuffled_rows(count: int, seed: int, device: torch.device) -> torch.Tensor:
    """A permutation that is the same on every device, and draws on no global generator."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed)).to(device)


@contextmanager
def own_randomness(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Run from ``seed``, and put the global random states back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [device] if device is not None and device.type == "cuda" else []
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """Own randomness and full precision without gradients, whatever the caller has set."""
    with ExitStack() as stack:
        stack.enter_context(own_randomness(seed, device))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(_exact_products())
        if device.type == "cuda":
            stack.enter_context(ordered_sums())
        for kind in {"cpu", device.type}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def _exact_products() -> Iterator[None]:
    """Matrix products without TF32 or bfloat16, which would change who is nearest."""
    # Each back end has a switch of its own beside the common one.
    backends: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
    own = [(backend.matmul, backend.matmul.fp32_precision) for backend in backends]
    common = "highest"
    with suppress(RuntimeError):  # It cannot be read once those switches have been set.
        common = torch.get_float32_matmul_precision()
    try:
        torch.set_float32_matmul_precision("highest")
        yield
    finally:
        torch.set_float32_matmul_precision(common)
        for part, precision in own:
            part.fp32_precision = precision


@contextmanager
def ordered_sums() -> Iterator[None]:
    """Scatter and index sums in a fixed order. On CUDA they otherwise vary from run to run."""
    enabled = torch.are_deterministic_algorithms_enabled()
    lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    # The public switch also imports the compiler, which takes over a second.
    switch = torch._C._set_deterministic_algorithms
    try:
        # An operator without such a kernel, perhaps in the user's model, must not stop the pass.
        switch(True, warn_only=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*use_deterministic_algorithms")
            yield
    finally:
        switch(enabled, warn_only=lenient)


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The precision that the caller's autocast block asks for, if there is one."""
    enabled = torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if enabled else None


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode; every submodule gets its own mode and buffers back."""
    modes = [(part, part.training) for part in module.modules()]
    buffers = [
        (part, name, buffer, buffer.clone())
        for part in module.modules()
        for name, buffer in part.named_buffers(recurse=False)
    ]
    try:
        module.eval()
        yield
    finally:
        module.train(modes[0][1])
        for part, mode in modes:
            part.training = mode
        for part, name, buffer, saved in buffers:
            setattr(part, name, buffer)
            if not torch.equal(buffer, saved):
                buffer.data = saved
