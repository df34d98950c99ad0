"""Whole passes and training runs on a real GPU, held to the CPU's decisions."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import noisyfilter as nf
from helpers import assert_obeys, assert_same, blobs, digits, f1, measured, mlp, tagged, torchrun
from noisyfilter.runtime import devices

pytestmark = pytest.mark.cuda


def as_images():
    data = digits()
    return data._replace(x=data.x.reshape(-1, 8, 8))


def as_sparse():
    data = digits()
    empty = scipy.sparse.csr_array((len(data.x), 5000), dtype=np.float32)
    return data._replace(x=scipy.sparse.hstack([scipy.sparse.csr_array(data.x), empty]))


def as_frame():
    data = blobs(0.2, gap=4)
    return data._replace(x=pd.DataFrame(data.x).assign(side=np.where(data.x[:, 0] > 2, "a", "b")))


KINDS = {
    "table": lambda: blobs(0.2, gap=4),
    "frame": as_frame,
    "images": as_images,
    "sparse": as_sparse,
    "wide": lambda: blobs(0.2, gap=5, width=1500),
    "screened": lambda: blobs(0.2, (4000,) * 3, gap=5, width=160),
    "many classes": lambda: blobs(0.2, (80,) * 150, width=150),
    "tags": tagged,
    "numbers": measured,
    "more numbers than are fitted": lambda: measured(size=20_000),
}


def assert_alike(first, second):
    """Rounding differs between devices, and moves a few samples across the line."""
    assert f1(first.flagged, second.flagged) > 0.97
    assert first.noise_rate == pytest.approx(second.noise_rate, abs=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gpu_decides_as_the_cpu_does_and_twice_the_same(kind, tmp_path):
    x, given, _ = KINDS[kind]()
    there, again, here = (nf.detect(x, given, device=d) for d in ("cuda", "cuda", "cpu"))
    assert_same(there, again)
    assert_alike(there, here)
    there.to_html(tmp_path / "page.html")


def test_every_argument_may_be_on_the_gpu():
    data = blobs(0.2, gap=4)
    arrays = {
        "x": data.x,
        "labels": data.given,
        "pred_probs": torch.tensor(data.x[:, :3]).softmax(dim=1).numpy(),
        "ids": np.arange(600) + 7,
        "split": np.arange(600) % 2,
    }
    tensors = {name: torch.tensor(array, device="cuda") for name, array in arrays.items()}
    assert_same(nf.detect(**tensors), nf.detect(**arrays))


def test_a_result_holds_no_gpu_memory():
    data = KINDS["screened"]()
    nf.detect(data.x, data.given)  # cuBLAS keeps a workspace from its first use on.
    before = torch.cuda.memory_allocated()
    result = nf.detect(data.x, data.given)
    assert result.flagged.any()
    assert torch.cuda.memory_allocated() <= before


def test_a_full_gpu_leaves_the_work_to_the_cpu(monkeypatch):
    data = blobs(0.2, gap=4)
    monkeypatch.setattr(devices, "free_bytes", lambda device: 1 << 20)
    assert_alike(*(nf.detect(data.x, data.given, device=d) for d in ("cuda", "cpu")))


def test_work_on_the_cpu_does_not_start_cuda():
    script = """
import numpy as np, torch, noisyfilter as nf
labels = np.arange(90) % 3
x = np.eye(3)[labels] + np.random.default_rng(0).normal(size=(90, 3)) / 9
nf.detect(x, labels, device="cpu")
loader = torch.utils.data.DataLoader(nf.FilteredDataset(list(zip(x, labels))))
nf.NoiseFilter(loader, torch.nn.Linear(3, 3)).step(0)
print(torch.cuda.is_initialized())
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "False\n", run.stderr


def convolutional():
    layers = nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU()
    return nn.Sequential(nn.Unflatten(1, (1, 8)), *layers, nn.Flatten(), mlp(256, 10))


def train_on_gpu(model, loader, epochs, cleaner=None, precision=None):
    optimizer, dtype = torch.optim.SGD(model.parameters(), 0.05), next(model.parameters()).dtype
    for epoch in epochs:
        with torch.autocast("cuda", precision, precision is not None):
            if cleaner:
                cleaner.step(epoch)
        for inputs, labels, rows in loader:
            if cleaner and cleaner.result.keep.mean() < 1:
                assert_obeys(cleaner.result, rows, labels)
            with torch.autocast("cuda", precision, precision is not None):
                loss = nn.functional.cross_entropy(model(inputs.to("cuda", dtype)), labels.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"precision": torch.float16},
        {"precision": torch.bfloat16},
        {"weights": torch.bfloat16},
        {"loader": {"num_workers": 2, "pin_memory": True, "persistent_workers": True}},
        {"data": "cuda"},
        {"filter": {"device": "cpu"}},
        {"filter": {"embed": nf.ModelFeatures()}},
        {"filter": {"embed": nf.CAE()}},
    ],
    ids=repr,
)
def test_training_on_the_gpu_finds_the_errors_and_resumes(setting):
    data = as_images()
    tensors = (part.to(setting.get("data", "cpu")) for part in data.dataset().tensors)
    dataset = nf.FilteredDataset(TensorDataset(*tensors))
    loader = DataLoader(dataset, 64, shuffle=True, **setting.get("loader", {}))
    model = convolutional().to("cuda", setting.get("weights"))
    cleaner = nf.NoiseFilter(loader, model, every=2, **setting.get("filter", {}))
    train_on_gpu(model, loader, range(5), cleaner, setting.get("precision"))
    assert f1(cleaner.result.flagged, data.wrong) > 0.85

    torch.save(cleaner.state_dict(), file := io.BytesIO())
    assert b"cuda:0" not in file.getvalue()
    resumed = nf.NoiseFilter(loader, model, every=2, **setting.get("filter", {}))
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cuda"))
    assert_same(resumed.result, cleaner.result)
    train_on_gpu(model, loader, range(5, 7), resumed, setting.get("precision"))
    assert f1(resumed.result.flagged, data.wrong) > 0.85


def test_reporting_leaves_training_on_the_gpu_as_it_was():
    def weights(with_filter):
        torch.manual_seed(0)
        model, loader = mlp(200).cuda(), blobs(width=200).loader(shuffle=True)
        cleaner = nf.NoiseFilter(loader, model, action="report", every=1) if with_filter else None
        train_on_gpu(model, loader, range(3), cleaner)
        return model.state_dict()

    torch.testing.assert_close(weights(True), weights(False), atol=0, rtol=0)


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_two_ranks_on_gpus_decide_as_one_does(backend, tmp_path):
    from cuda_ranks import CASES, decide

    torchrun(Path(__file__).parent / "cuda_ranks.py", backend, tmp_path, gpus=True)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    for name in CASES:
        assert f1(first[name].numpy(), decide(name).numpy()) > 0.97
