"""What can be checked of other devices and of the caller's torch settings without a GPU."""

import re
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import noisyfilter as nf
from helpers import assert_same, blobs, digits, f1
from noisyfilter.embed import taps, views
from noisyfilter.runtime.isolation import ordered_sums
from noisyfilter.search import choose_backend, faiss

MPS = torch.device("mps", 0)


def mps_operators():
    """From torch's own table: those with an MPS kernel, or one that serves every back end."""
    table = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = dict(re.findall(r"^- func: ([\w.]+)(.*(?:\n  .*)*)", table, re.MULTILINE))

    def runs(entry):
        if re.search(r"^    .*(\bMPS\b|Composite)", entry, re.MULTILINE):
            return True
        delegate = re.search(r"structured_delegate: ([\w.]+)", entry)
        return runs(entries[delegate[1]]) if delegate else "dispatch:" not in entry

    return {name for name, entry in entries.items() if runs(entry)}


class OnMps(torch.Tensor):
    """Its values are on the CPU, and it says that they are on Apple's GPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.name().removeprefix("aten::"))
        return operator(*args, **(kwargs or {}))


class TracingMps(TorchFunctionMode):
    """Follows tensors to "mps" and back, and notes the operators that run on them there."""

    def __init__(self):
        super().__init__()
        self.operators = Operators()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, leaves = kwargs or {}, tree_leaves((args, kwargs))
        was_there = any(isinstance(leaf, OnMps) for leaf in leaves)
        if was_there and function == torch.Tensor.device.__get__:
            return MPS
        places = [leaf.type for leaf in leaves if isinstance(leaf, torch.device)]
        leaving = function is torch.Tensor.cpu or "cpu" in places
        if function is torch.device or not (was_there or "mps" in places):
            return function(*args, **kwargs)
        args, kwargs = tree_map_only(torch.device, lambda _: "cpu", (args, kwargs))
        with self.operators:
            output = function(*args, **kwargs)
        if leaving:
            return output.as_subclass(torch.Tensor)
        tensors = [leaf for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.dtype != torch.float64 for tensor in tensors), f"float64 in {function}"
        return tree_map_only(torch.Tensor, lambda tensor: tensor.as_subclass(OnMps), output)


def model_on_mps():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    for layer in (model[1], model[3]):
        layer._parameters["weight"] = layer.weight.detach().as_subclass(OnMps)
    return model


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "krng", "embed": nf.PCA()}, {"method": "dbscan", "embed": None}],
)
def test_a_pass_asks_of_mps_only_what_torch_has_for_it(options):
    data = digits(0.1)
    data = type(data)(data.x[:400].reshape(-1, 8, 8), data.given[:400], data.truth[:400])
    with TracingMps() as tracing:
        cleaner = nf.NoiseFilter(data.loader(), model_on_mps(), **options)
        cleaner.step(0)
    assert "Could not run" not in " ".join(cleaner.result.notes)
    assert f1(cleaner.result.flagged, data.wrong) > 0.4
    assert options or "addmm" in tracing.operators.names
    assert not tracing.operators.names - mps_operators()
    assert not {"take", "_adaptive_avg_pool2d"} & tracing.operators.names


@pytest.mark.parametrize("passes_model", [False, True])
def test_a_function_gets_its_batch_where_its_model_is(passes_model):
    data, model, places = blobs(), model_on_mps(), set()

    def naming(batch):
        places.add((batch.device, next(model.parameters()).device))
        return batch

    embed = (lambda batch: naming(batch)) if passes_model else naming
    with TracingMps():
        nf.NoiseFilter(data.loader(), model if passes_model else None, embed=embed).step(0)
    assert places == {(MPS, MPS)}


@pytest.mark.parametrize(("side", "cells"), [(32, 7), (28, 14), (9, 4), (5, 5)])
def test_pooling_by_matrix_products_equals_torchs(side, cells):
    images = torch.randn(2, 3, side, side + 3)
    expected = nn.functional.adaptive_avg_pool2d(images, cells).mT
    torch.testing.assert_close(views._pool(images, [cells, cells]), expected)


@pytest.mark.parametrize("sides", [(8, 8), (7, 3), (2, 5), (1, 4), (1, 1)])
def test_a_maps_quarters_equal_adaptive_pooling(sides):
    maps = torch.randn(2, 3, *sides)
    expected = nn.functional.adaptive_avg_pool2d(maps, 2).flatten(1)
    torch.testing.assert_close(taps._summary(nn.Conv2d(3, 1, 1), maps, None), expected)


def test_the_callers_matmul_precision_has_no_say_and_is_kept():
    data, during = blobs(), set()

    def embed(batch):
        during.add(torch.get_float32_matmul_precision())
        return batch

    torch.set_float32_matmul_precision("medium")
    try:
        result = nf.detect(data.x, data.given, embed=embed)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert during == {"highest"}
    assert_same(result, nf.detect(data.x, data.given, embed=embed))


def test_a_back_ends_own_tf32_switch_has_no_say_and_is_kept():
    matmul, during = torch.backends.cuda.matmul, set()
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        nf.detect(*blobs()[:2], embed=lambda batch: during.add(matmul.fp32_precision) or batch)
        assert (during, matmul.fp32_precision) == ({"ieee"}, "tf32")
    finally:
        matmul.fp32_precision = before


def test_sums_are_ordered_only_inside_a_pass():
    with ordered_sums():
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_same_seed_gives_the_same_scores(device, method):
    data = blobs(0.2, gap=3)
    assert_same(*(nf.detect(*data[:2], method=method, device=device) for _ in range(2)))


def test_a_default_device_that_was_set_before_the_import_is_no_obstacle():
    script = """
import numpy as np, torch
torch.set_default_device("meta")
import noisyfilter as nf
x = np.arange(80.0).reshape(40, 2) + 200 * (np.arange(40) >= 20)[:, None]
labels = [0] * 19 + [1] * 21
cleaner = nf.NoiseFilter(torch.utils.data.DataLoader(nf.FilteredDataset(list(zip(x, labels)))))
cleaner.step(0)
print(np.flatnonzero(cleaner.result.flagged), cleaner.state_dict()["sure_errors"].device)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "[19] cpu\n", run.stderr


def test_a_stage_that_has_no_room_on_the_gpu_searches_on_the_cpu(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("faiss"), "get_num_gpus", lambda: 1)
    assert choose_backend("faiss-gpu", torch.device("cpu")).name == "faiss-cpu"


@pytest.mark.cuda
def test_faiss_finds_room_while_torch_has_cached_the_whole_gpu():
    if not pytest.importorskip("faiss").get_num_gpus():
        pytest.skip("needs faiss-gpu")
    points = torch.randn(100_000, 16, device="cuda")
    torch.empty(torch.cuda.mem_get_info()[0] - (64 << 20), dtype=torch.uint8, device="cuda")
    ids = faiss.FaissGpu(points.device).search(points[:4096], points, 1)[1]
    np.testing.assert_array_equal(ids[:, 0].cpu(), np.arange(4096))
