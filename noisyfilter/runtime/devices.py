"""Where work runs, and in what size of piece."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# Small enough to stay in a CPU's last-level cache.
CPU_TILE_BYTES = 16 << 20
GPU_TILE_BYTES = 1 << 30
# Multiplications from which a product repays the kernel that oneDNN compiles for its shape.
MIN_CONVOLVED = 1 << 27


def default_device(holder: object = None) -> torch.device:
    """The device of a module, or of a tensor on an accelerator; else CUDA where there is one."""
    if isinstance(holder, torch.nn.Module):
        for parameter in holder.parameters():
            return parameter.device
    if isinstance(holder, torch.Tensor) and holder.device.type != "cpu":
        return holder.device
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def free_bytes(device: torch.device) -> int:
    """CUDA memory that can be had now, counting what torch has cached but does not use."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def stage_device(device: torch.device) -> torch.device:
    """Where the stages after a network run.

    Other accelerators than CUDA lack float64 and some operators, so they run only the networks.
    """
    return device if device.type == "cuda" else torch.device("cpu")


def with_room(device: torch.device, needed_bytes: int) -> torch.device:
    """``stage_device``, or the CPU if the work would take over half of the free GPU memory."""
    if device.type == "cuda" and needed_bytes > free_bytes(device) // 2:
        return torch.device("cpu")
    return stage_device(device)


def tile_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return min(GPU_TILE_BYTES, free_bytes(device) // 16)
    return CPU_TILE_BYTES


def tiles(rows: int, floats_per_row: int, device: torch.device, at_least: int = 1) -> list[slice]:
    """Cut ``range(rows)`` into slices whose scratch memory is bounded."""
    step = max(at_least, tile_bytes(device) // (4 * max(floats_per_row, 1)))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def dots(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """``first @ second.T``, for a run of large tiles of one shape."""
    if first.device.type != "cpu" or len(first) * second.numel() < MIN_CONVOLVED:
        return first @ second.T
    # A 1x1 convolution runs on oneDNN. On some AMD processors it is twice as fast as torch's BLAS.
    image = first[None, :, None].permute(0, 3, 1, 2)
    return torch.nn.functional.conv2d(image, second[:, :, None, None])[0, :, :, 0].T


def add_lower_gram(gram: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Add ``values.T @ values`` on and below the diagonal, which is all that ``eigh`` reads."""
    step = max(128, -(-len(gram) // 4))
    for start in range(0, len(gram), step):
        block = slice(start, start + step)
        gram[start:, block].addmm_(values[:, start:].T, values[:, block])
    return gram


@contextmanager
def rough_products(wanted: bool = True) -> Iterator[None]:
    """Multiply in bfloat16 and add up in float32, on a CPU that can. It takes half the time."""
    mkldnn: Any = torch.backends.mkldnn
    own = [(part, part.fp32_precision) for part in (mkldnn.conv, mkldnn.matmul) if wanted]
    try:
        for part, _ in own:
            part.fp32_precision = "bf16"
        yield
    finally:
        for part, precision in own:
            part.fp32_precision = precision


def largest_magnitude(values: torch.Tensor) -> float:
    """``values.abs().max()``, without a copy."""
    low, high = values.aminmax()
    return max(-float(low), float(high))


def take(matrix: torch.Tensor, rows: slice | torch.Tensor) -> torch.Tensor:
    """``matrix[rows]``, which for a tensor of rows is several times slower."""
    return matrix[rows] if isinstance(rows, slice) else matrix.index_select(0, rows)


def lookup(table: torch.Tensor, keys: torch.Tensor, dim: int = -1) -> torch.Tensor:
    """``table`` indexed along ``dim`` by keys of any shape, for the same reason."""
    return table.index_select(dim, keys.flatten()).unflatten(dim, keys.shape)
