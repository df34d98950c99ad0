"""Seconds for each interface and task, each in a fresh process. Run nothing else meanwhile."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import noisyfilter as nf
from data import generated, table
from noisyfilter.runtime.checks import TASKS
from timing import in_own_process, timed

WIDTH = 32


def python(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    return timed(subprocess.run, command, check=True, capture_output=True)[0]


def detect_and_page(task: str, rows: int, folder: Path) -> list[float]:
    seconds, result = timed(nf.detect, *generated(task, rows, WIDTH)[:2])
    return [seconds, timed(result.to_html, folder / "page.html")[0]]


def step(task: str, rows: int) -> list[float]:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    x, given, _ = generated(task, rows, WIDTH)
    tensors = map(torch.from_numpy, (x, given.toarray() if task == "multilabel" else given))
    cleaner = nf.NoiseFilter(DataLoader(nf.FilteredDataset(TensorDataset(*tensors)), 128))
    return [timed(cleaner.step, 0)[0]]


def commands(task: str, rows: int, folder: Path) -> list[float]:
    """With the start of Python and all imports. The file is a CSV."""
    x, given, _ = generated(task, rows, WIDTH)
    if task == "multilabel":
        given = [
            ";".join(f"t{tag}" for tag in tags)
            for tags in np.split(given.indices, given.indptr[1:-1])
        ]
    path, review = folder / "data.csv", folder / "review.json"
    frame = pd.DataFrame(x).add_prefix("x").assign(y=given)
    frame.to_csv(path, index=False)
    verdicts = [
        {"key": str(row), "given": str(given[row]), "verdict": "drop"} for row in range(100)
    ]
    review.write_text(
        json.dumps({"format": "noisyfilter-review", "version": 2, "verdicts": verdicts})
    )
    shared = path, "--label", "y", "--out"
    return [
        python("-m", "noisyfilter", "scan", *shared, folder / "report"),
        python("-m", "noisyfilter", "apply", *shared, folder / "copy.csv", "--review", review),
    ]


def row(task: str, rows: int) -> list[object]:
    with TemporaryDirectory() as name:
        detect, page = in_own_process(detect_and_page, task, rows, Path(name))
        (in_loop,) = in_own_process(step, task, rows)
        return [task, f"{rows:,}", detect, in_loop, page, *commands(task, rows, Path(name))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 50_000, 1_000_000])
    starts = {
        "noisyfilter --help": ("-m", "noisyfilter", "--help"),
        "import torch": ("-c", "import torch"),
        "from noisyfilter import detect": ("-c", "from noisyfilter import detect"),
        "from cleanlab import Datalab": ("-c", "from cleanlab import Datalab"),
    }
    sizes = parser.parse_args().rows
    table(["Start", "Seconds"], ([name, python(*call)] for name, call in starts.items()))
    print()
    head = ["Task", f"Rows of {WIDTH}", "detect", "step", "to_html", "scan", "apply"]
    table(head, (row(task, rows) for rows in sizes for task in TASKS[1:]))
