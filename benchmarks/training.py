"""Test accuracy after training on noisy labels: plain, after cleanlab, and with the filter."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import networks
import noisyfilter as nf
import peer
import tasks
import transformer
from data import arguments, table
from timing import quiet


class Case(NamedTuple):
    build: Callable[[Path, int], list[Any]]
    cleaners: tuple[str, ...] = ("cleanlab", "filter")
    seeds: int = 3


def scratch(*settings: Any) -> Callable[[Path, int], list[tasks.Task]]:
    return lambda root, seed: tasks.from_scratch(root, seed, *settings)


BACKBONES = {f"dinov2-{size}": nf.Pretrained("facebook/dinov2-small", size) for size in (98, 140)}
cifar = partial(scratch, "cifar10", "worst")
CASES = {
    "fine-tuning": Case(tasks.fine_tuning),
    "text-head": Case(tasks.text_head),
    "tables": Case(tasks.tables),
    "transformer": Case(transformer.banking),
    "cifar": Case(cifar(20, "shift+flip")),
    "cifar-long": Case(cifar(60, "shift+flip"), ("filter",), 1),
    "cifar-backbones": Case(cifar(20, "shift+flip"), tuple(BACKBONES), 1),
    "fashion-sym40": Case(scratch("fashion", "sym40", 15)),
    "fashion-pair30": Case(scratch("fashion", "pair30", 15)),
}


def train(task: Any, noisy: bool, cleaner: str, seed: int, bfloat16: bool) -> dict[str, float]:
    labels, rows = task.given if noisy else task.truth, np.arange(len(task.given))
    if cleaner == "cleanlab":
        rows = rows[~peer.setups(peer.hand_scaled(task.raw()), labels)["mean"]]
    filtered, started = cleaner in ("filter", *BACKBONES), time.perf_counter()
    torch.manual_seed(seed)
    if isinstance(task, transformer.Texts):
        accuracy, history = transformer.fine_tune(task, labels, rows, filtered, seed, bfloat16)
    else:
        dataset = TensorDataset(task.x[rows], torch.from_numpy(labels[rows]))
        loader = DataLoader(nf.FilteredDataset(dataset) if filtered else dataset, task.batch, True)
        model, embed = task.network(), BACKBONES.get(cleaner, "auto")
        noise_filter = nf.NoiseFilter(loader, model, embed=embed) if filtered else None
        networks.fit(
            model,
            loader,
            task.epochs,
            noise_filter.step if noise_filter else None,
            augment=networks.AUGMENTATIONS[task.augmentation],
            rate=task.rate,
            bfloat16=bfloat16 and task.x.ndim > 2,
        )
        with torch.autocast("cpu", enabled=bfloat16 and task.x.ndim > 2):
            accuracy = networks.accuracy(model, *task.test)
        history = noise_filter.history if noise_filter else []
    seconds, filtering = time.perf_counter() - started, sum(row["seconds"] for row in history)
    return {"accuracy": accuracy, "seconds": seconds, "filtering": filtering}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--cleaners", nargs="+", help="default: all that the case has")
    parser.add_argument("--seeds", type=int, help="default: 3, or 1 for the long runs")
    parser.add_argument("--skip-harm", action="store_true", help="do not filter clean labels")
    parser.add_argument("--bfloat16", action="store_true", help="train under CPU autocast")
    parser.add_argument("--log", type=Path, help="keep finished runs here, and skip them next time")
    options = parser.parse_args()
    quiet()
    torch.set_flush_denormal(True)
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    runs = dict(map(json.loads, lines))

    def accuracies(name: str, noisy: bool, cleaner: str) -> np.ndarray:
        """For each of the case's tasks, the mean over seeds."""
        figures = []
        for seed in range(options.seeds or CASES[name].seeds):
            key = f"{name} {'noisy' if noisy else 'clean'} {cleaner} {seed}"
            if key not in runs:
                built = CASES[name].build(options.data, seed)
                runs[key] = [train(task, noisy, cleaner, seed, options.bfloat16) for task in built]
                if options.log:
                    with options.log.open("a") as log:
                        print(json.dumps([key, runs[key]]), file=log)
            figures.append([run["accuracy"] for run in runs[key]])
        return np.mean(figures, axis=0)

    def row(name: str, cleaner: str) -> list[object]:
        cleaned = accuracies(name, True, cleaner)
        plain, ceiling = (accuracies(name, noisy, "plain") for noisy in (True, False))
        won = (cleaned - plain).mean() / (ceiling - plain).mean()
        cells = [name, cleaner, *(f"{each.mean():.4f}" for each in (plain, cleaned, ceiling))]
        cells += [f"{won:.0%}", f"{(cleaned - plain).min():+.4f}"]
        if cleaner == "cleanlab" or options.skip_harm:
            return [*cells, "", ""]
        harm = accuracies(name, False, cleaner) - ceiling
        return [*cells, f"{harm.mean():+.4f}", f"{harm.min():+.4f}"]

    head = ["Case", "Cleaner", "Plain", "Cleaned", "Clean labels", "Won back", "Least gain"]
    pairs = [(name, c) for name in options.cases for c in options.cleaners or CASES[name].cleaners]
    table([*head, "Change on clean labels", "Worst"], (row(*pair) for pair in pairs))


if __name__ == "__main__":
    main()
