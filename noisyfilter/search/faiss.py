"""Exact search through FAISS, on the CPU and on CUDA. No other file imports FAISS."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations_with_replacement
from types import ModuleType
from typing import Any

import numpy as np
import torch

from noisyfilter.runtime.devices import tile_bytes
from noisyfilter.runtime.extras import require
from noisyfilter.runtime.threads import side_by_side
from noisyfilter.search.contract import Backend
from noisyfilter.search.tiled import TiledTorch

# Above this, FAISS's GPU selection aborts the process.
MAX_GPU_K = 2048
# FAISS sizes its tiles of distances by the GPU's total memory, up to 1 GiB, whatever is free.
GPU_SCRATCH_BYTES = 5 << 28
# A square of distances this wide stays in a core's cache. Powers of two transpose slowly.
BLOCK_ROWS = 400


@cache
def installed() -> ModuleType | None:
    try:
        return require("faiss", "cpu")
    except ImportError, RuntimeError:  # faiss-gpu raises the second without its CUDA libraries.
        return None


def check_sees_a_gpu() -> None:
    if not require("faiss", "gpu").get_num_gpus():
        raise RuntimeError(
            "search='faiss-gpu' needs a CUDA device and a FAISS build that sees it. Install the "
            "'gpu' extra in place of 'cpu': pip install 'noisyfilter[gpu]'"
        )


def _unclaimed(device: torch.device) -> int:
    """The bytes that FAISS can have. It cannot use what torch has cached, until torch lets go."""
    if torch.cuda.mem_get_info(device)[0] < GPU_SCRATCH_BYTES:
        torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


@dataclass(frozen=True)
class FaissCpu(Backend):
    name: str = "faiss-cpu"

    def __post_init__(self) -> None:
        require("faiss", "cpu")

    def search(
        self, queries: torch.Tensor, base: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        with _in_blocks() as faiss:
            found = faiss.knn(queries.cpu().numpy(), base.cpu().numpy(), k)
        distances, ids = (torch.from_numpy(array).to(queries.device) for array in found)
        return distances, ids

    def search_among(self, points: torch.Tensor, k: int) -> torch.Tensor:
        """Each distance is computed once, and serves both of its ends."""
        faiss, rows = require("faiss", "cpu"), points.cpu().numpy()
        nearest = faiss.ResultHeap(len(rows), k)

        def offer(distances: np.ndarray, query: int, base: int) -> None:
            count, width = distances.shape
            nearest.heaps.addn(width, faiss.swig_ptr(distances), base, query, count)

        for first, second in combinations_with_replacement(range(0, len(rows), BLOCK_ROWS), 2):
            block = faiss.pairwise_distances(rows[first:][:BLOCK_ROWS], rows[second:][:BLOCK_ROWS])
            offer(block, first, second)
            if first != second:
                offer(block.T.copy(), second, first)
        nearest.finalize()
        return torch.from_numpy(nearest.I).to(points.device)

    def distances(
        self, queries: torch.Tensor, base: torch.Tensor, ids: torch.Tensor
    ) -> torch.Tensor:
        """Without a copy of each neighbour."""
        faiss, squared = require("faiss", "cpu"), np.empty(ids.shape, np.float32)
        arrays = [squared, *(part.cpu().contiguous().numpy() for part in (queries, base, ids))]
        faiss.fvec_L2sqr_by_idx(*map(faiss.swig_ptr, arrays), base.shape[1], *ids.shape)
        return torch.from_numpy(squared).sqrt_().to(queries.device)

    def run_all(self, work: Callable[[int], None], costs: Sequence[float]) -> None:
        # Around all threads, or one would put the settings back under another.
        with _in_blocks():
            side_by_side(work, costs, "Searching")


@contextmanager
def _in_blocks() -> Iterator[ModuleType]:
    """Left alone, FAISS takes a cell's few hundred queries one by one, at half the speed.

    And with fewer queries in a block, its distances stay in the cache.
    """
    faiss = installed()
    assert faiss is not None
    settings = {"distance_compute_blas_threshold": 0, "distance_compute_blas_query_bs": 512}
    before = {name: getattr(faiss.cvar, name) for name in settings}
    try:
        for name, value in settings.items():
            setattr(faiss.cvar, name, value)
        yield faiss
    finally:
        for name, value in before.items():
            setattr(faiss.cvar, name, value)


@dataclass(frozen=True)
class FaissGpu(Backend):
    """Hands FAISS the tensors' device pointers.

    ``faiss.contrib.torch_utils`` would do the same, but patches FAISS for the whole process.
    """

    device: torch.device
    name: str = "faiss-gpu"
    resources: Any = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        resources = require("faiss", "gpu").StandardGpuResources()
        # By default FAISS reserves up to 1.5 GiB, however little a search needs.
        resources.setTempMemory(min(tile_bytes(self.device), _unclaimed(self.device) // 4))
        resources.setPinnedMemory(0)
        object.__setattr__(self, "resources", resources)

    def search(
        self, queries: torch.Tensor, base: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if k > MAX_GPU_K or _unclaimed(queries.device) < GPU_SCRATCH_BYTES:
            return TiledTorch().search(queries, base, k)
        faiss = require("faiss", "gpu")
        distances = queries.new_empty(len(queries), k)
        ids = queries.new_empty(len(queries), k, dtype=torch.int64)
        request = faiss.GpuDistanceParams()
        request.metric, request.k, request.dims = faiss.METRIC_L2, k, base.shape[1]
        request.numVectors, request.numQueries = len(base), len(queries)
        request.vectors = faiss.cast_integer_to_float_ptr(base.data_ptr())
        request.queries = faiss.cast_integer_to_float_ptr(queries.data_ptr())
        request.vectorType = request.queryType = faiss.DistanceDataType_F32
        request.vectorsRowMajor = request.queriesRowMajor = True
        request.outDistances = faiss.cast_integer_to_float_ptr(distances.data_ptr())
        request.outIndices = faiss.cast_integer_to_idx_t_ptr(ids.data_ptr())
        request.outIndicesType = faiss.IndicesDataType_I64
        request.device = queries.device.index
        request.use_cuvs = False
        # On torch's stream, FAISS runs after what wrote the inputs and before what reads the ids.
        stream = torch.cuda.current_stream(queries.device).cuda_stream
        self.resources.setDefaultStream(request.device, faiss.cast_integer_to_cudastream_t(stream))
        with torch.cuda.device(queries.device):
            faiss.bfKnn(self.resources, request)
        return distances, ids
