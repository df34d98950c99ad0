"""Small data sets with known errors, and a plain training loop."""

import os
import socket
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import noisyfilter as nf


class Data(NamedTuple):
    x: np.ndarray
    given: np.ndarray
    truth: np.ndarray

    @property
    def wrong(self):
        return (self.given != self.truth).reshape(len(self.given), -1).any(axis=1)

    def dataset(self):
        """Items are (input, given label, row)."""
        rows = torch.arange(len(self.x))
        return TensorDataset(torch.tensor(self.x).float(), torch.tensor(self.given), rows)

    def loader(self, **options):
        return DataLoader(nf.FilteredDataset(self.dataset()), **{"batch_size": 50, **options})


def corrupt(truth, share, seed=0, pair=False):
    rng, classes = np.random.default_rng(seed), truth.max() + 1
    rows = rng.choice(len(truth), round(share * len(truth)), replace=False)
    given = truth.copy()
    given[rows] = (truth[rows] + (1 if pair else rng.integers(1, classes, len(rows)))) % classes
    return given


def blobs(noise=0.1, sizes=(200, 200, 200), gap=10.0, width=8, seed=0, pair=False):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = rng.normal(size=(len(truth), width)) + gap * np.eye(len(sizes), width)[truth]
    return Data(x.astype(np.float32), corrupt(truth, noise, seed + 1, pair), truth)


def digits(noise=0.2, pair=False):
    x, truth = load_digits(return_X_y=True)
    return Data(x.astype(np.float32) / 16, corrupt(truth, noise, pair=pair), truth)


def tagged(noise=0.2, size=800, tags=6, seed=0):
    """Each tag shifts a column of its own. A wrong row has lost a tag, or gained one."""
    rng = np.random.default_rng(seed)
    truth = rng.random((size, tags)) < 0.3
    x = rng.normal(size=(size, 8)) + 7 * truth @ np.eye(tags, 8)
    given, rows = truth.copy(), rng.choice(size, round(noise * size), replace=False)
    given[rows, rng.integers(tags, size=len(rows))] ^= True
    return Data(*(part.astype(np.float32) for part in (x, given, truth)))


def measured(noise=0.1, size=800, seed=0):
    """A curved function of three columns. A wrong value is off by three to five."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(size, 8))
    truth = 2 * x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] + 0.1 * rng.normal(size=size)
    given, rows = truth.copy(), rng.choice(size, round(noise * size), replace=False)
    given[rows] += rng.choice([-1, 1], len(rows)) * rng.uniform(3, 5, len(rows))
    return Data(*(part.astype(np.float32) for part in (x, given, truth)))


def f1(flagged, wrong):
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum())


def mlp(inputs=8, classes=3, hidden=32):
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.BatchNorm1d(hidden),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(hidden, classes),
    )


def train(model, loader, epochs, cleaner=None, rate=1e-2):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for epoch in range(epochs) if isinstance(epochs, int) else epochs:
        if cleaner:
            cleaner.step(epoch)
        for inputs, labels, *_ in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()


def served(loader):
    """The rows and labels of one epoch."""
    _, labels, rows = map(torch.cat, zip(*loader, strict=True))
    return rows.numpy(force=True), labels.numpy(force=True)


def assert_obeys(result, rows, labels):
    rows, labels = (torch.as_tensor(part).numpy(force=True) for part in (rows, labels))
    assert result.flagged.any()
    assert result.keep[rows].all()
    np.testing.assert_array_equal(labels, result.labels[rows])


def assert_same(first, second):
    for name in ("given", "flagged", "suggested", "keep", "labels", "score"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def untouched(result):
    return result.keep.all() and not result.flagged.any() and (result.labels == result.given).all()


def torchrun(script, *arguments, gpus=False):
    """Run a script on two processes that talk over loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, script, *arguments]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback}
    environment |= {} if gpus else {"CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    assert run.returncode == 0, run.stderr
    return run
