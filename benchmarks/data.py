"""Benchmark data and the noise recipes. docs/benchmarks.md describes the folder."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

TORCHVISION = {"mnist": "MNIST", "fashion": "FashionMNIST"}
HUMAN_LABELS = ("aggre", "rand1", "worst")


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    return parser


def load(root: Path, name: str, train: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Raw inputs and true labels."""
    if name in TORCHVISION:
        from torchvision import (
            datasets,
        )  # Here, to keep it out of the memory figures of other data.

        images = getattr(datasets, TORCHVISION[name])(root, train=train, download=True)
        return images.data.numpy(), images.targets.numpy()
    arrays = np.load(root / f"{name}.npz")
    suffix = "" if train else "_test"
    return arrays["x" + suffix], arrays["y" + suffix]


def clusters(rows: int, width: int, classes: int, gap: float = 8) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian classes of unit spread, whose centres lie about ``gap`` apart."""
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=rows)
    centres = rng.standard_normal((classes, width), np.float32) * np.float32(
        gap / (2 * width) ** 0.5
    )
    x = rng.standard_normal((rows, width), np.float32)
    for start in range(0, rows, 65_536):
        x[start : start + 65_536] += centres[truth[start : start + 65_536]]
    return x, truth


def generated(
    task: str, rows: int, width: int, tags: int = 50
) -> tuple[np.ndarray, Any, np.ndarray]:
    """Inputs, targets of which 15% are wrong, and which those are. Tags are a sparse matrix."""
    if task == "multiclass":
        x, truth = clusters(rows, width, min(rows // 100, 100))
        given = corrupt(truth, "sym", 0.15)
        return x, given, given != truth
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, width), np.float32)
    if task == "regression":
        truth = x[:, :8].sum(axis=1) + np.sin(2 * x[:, 8]) + 0.3 * rng.standard_normal(rows)
        given = corrupt_numbers(truth, 0.15)
        return x, given, given != truth
    centres = rng.standard_normal((tags, width), np.float32) * np.float32(8 / width**0.5)
    # Two tags a sample. A wrong sample has lost its second, or gained a third.
    ids = np.cumsum(rng.integers(1, tags // 3, (rows, 3)), axis=1) + rng.integers(
        tags, size=(rows, 1)
    )
    ids %= tags
    for part in np.array_split(np.arange(rows), 1 + rows // 65_536):
        x[part] += centres[ids[part, 0]] + centres[ids[part, 1]]
    counts = rng.choice([2, 1, 3], rows, p=[0.85, 0.075, 0.075])
    places = np.repeat(np.arange(rows), counts), ids[np.arange(3) < counts[:, None]]
    return (
        x,
        scipy.sparse.csr_array((np.ones(counts.sum(), np.int8), places), (rows, tags)),
        counts != 2,
    )


def corrupt(truth: np.ndarray, kind: str, share: float, seed: int = 0) -> np.ndarray:
    """Give a share of the rows another class: any (``sym``) or the next one (``pair``)."""
    rng = np.random.default_rng(seed)
    classes, codes = np.unique(truth, return_inverse=True)
    rows = rng.choice(len(truth), round(share * len(truth)), replace=False)
    shift = rng.integers(1, len(classes), len(rows)) if kind == "sym" else 1
    codes[rows] = (codes[rows] + shift) % len(classes)
    return classes[codes]


def corrupt_tags(truth: np.ndarray, share: float, seed: int = 0) -> np.ndarray:
    """A share of the rows loses one tag, gains one, or both, each as often."""
    rng, given = np.random.default_rng(seed), truth.copy()
    for row in rng.choice(len(truth), round(share * len(truth)), replace=False):
        for now in ([1], [0], [1, 0])[rng.integers(3)]:
            if len(tags := np.flatnonzero(truth[row] == now)):
                given[row, rng.choice(tags)] = 1 - now
    return given


def swap_tags(truth: np.ndarray, share: float, seed: int = 0) -> np.ndarray:
    """A share of the rows has another tag in place of one of its own."""
    rng, given = np.random.default_rng(seed), truth.copy()
    for row in rng.choice(len(truth), round(share * len(truth)), replace=False):
        own, others = (np.flatnonzero(truth[row] == now) for now in (1, 0))
        if len(own) and len(others):
            given[row, [rng.choice(own), rng.choice(others)]] = 0, 1
    return given


def corrupt_numbers(truth: np.ndarray, share: float, seed: int = 0) -> np.ndarray:
    """A share of the rows takes another row's value, at least one standard deviation away."""
    rng, given = np.random.default_rng(seed), truth.copy()
    rows = rng.choice(len(truth), round(share * len(truth)), replace=False)
    while len(rows):
        given[rows] = truth[rng.integers(len(truth), size=len(rows))]
        rows = rows[np.abs(given[rows] - truth[rows]) < truth.std()]
    return given


def given_labels(root: Path, name: str, truth: np.ndarray, noise: str, seed: int = 0) -> np.ndarray:
    """Labels under ``clean``, ``sym15``, ``pair30`` and the like, or a CIFAR-10N label set."""
    if noise == "clean":
        return truth
    if noise in HUMAN_LABELS:
        return np.load(root / f"{name}.npz")[noise][: len(truth)]
    return corrupt(truth, noise[:-2], int(noise[-2:]) / 100, seed)


def f1(flagged: np.ndarray, wrong: np.ndarray) -> float:
    return float(2 * (flagged & wrong).sum() / max(flagged.sum() + wrong.sum(), 1))


def table(head: list[str], rows: Iterable[Iterable[object]]) -> None:
    """Print Markdown, each row as soon as it is ready."""
    print(f"| {' | '.join(head)} |\n{'|---' * len(head)}|")
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def calibration_error(score: np.ndarray, wrong: np.ndarray) -> float:
    """Expected calibration error over ten bins of equal width."""
    bins = np.minimum(score * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, score - wrong)).sum() / len(score))
