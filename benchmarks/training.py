"""Test accuracy after training on noisy labels: plain, after cleanlab, and with the filter."""

import json
import logging
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import networks
import noisyfilter as nf
import peer
from data import arguments, given_labels, load


class Case(NamedTuple):
    data: str
    noise: str
    epochs: int
    cleaners: tuple[str, ...]
    seeds: int = 1
    augmentation: str = "none"


BACKBONES = {f"dinov2-{size}": nf.Pretrained("facebook/dinov2-small", size) for size in (98, 140)}
CASES = {
    "fashion-sym40": Case("fashion", "sym40", 15, ("cleanlab", "filter"), seeds=3),
    "fashion-pair30": Case("fashion", "pair30", 15, ("cleanlab", "filter"), seeds=3),
    "fashion-clean": Case("fashion", "clean", 15, ("cleanlab", "filter"), seeds=3),
    "fashion-sym40-long": Case("fashion", "sym40", 60, ("filter",)),
    "fashion-pair30-long": Case("fashion", "pair30", 60, ("filter",)),
    "cifar-worst": Case("cifar10", "worst", 20, ("filter", *BACKBONES), 1, "shift+flip"),
    "cifar-worst-flips": Case("cifar10", "worst", 20, ("filter",), 1, "flip"),
    "cifar-worst-unaugmented": Case("cifar10", "worst", 20, ("filter",)),
    "cifar-clean": Case("cifar10", "clean", 20, ("filter",), 1, "shift+flip"),
    "cifar-clean-unaugmented": Case("cifar10", "clean", 20, ("filter",)),
}


def train(root: Path, case: Case, cleaner: str, seed: int, bfloat16: bool) -> dict[str, float]:
    x, truth = networks.images(root, case.data)
    labels = given_labels(root, case.data, truth, case.noise, seed)
    if cleaner == "cleanlab":
        features = peer.hand_scaled(load(root, case.data)[0][: len(x)])
        keep = ~peer.setups(features, labels)["mean"]
        x, labels = x[keep], labels[keep]
    filtered = cleaner in ("filter", *BACKBONES)
    dataset = TensorDataset(x, torch.from_numpy(labels))
    loader = DataLoader(nf.FilteredDataset(dataset) if filtered else dataset, 128, shuffle=True)
    model = networks.network(case.data, seed)
    embed = BACKBONES.get(cleaner, "auto")
    noise_filter = nf.NoiseFilter(loader, model, embed=embed) if filtered else None
    started = time.perf_counter()
    networks.fit(
        model,
        loader,
        case.epochs,
        noise_filter.step if noise_filter else None,
        augment=networks.AUGMENTATIONS[case.augmentation],
        bfloat16=bfloat16,
    )
    return {
        "seconds": time.perf_counter() - started,
        "filtering": sum(row["seconds"] for row in noise_filter.history) if noise_filter else 0,
        "accuracy": networks.accuracy(model, *networks.images(root, case.data, train=False)),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--seeds", type=int, help="default: 3 for the short Fashion runs, else 1")
    parser.add_argument("--bfloat16", action="store_true", help="train under CPU autocast")
    parser.add_argument("--log", type=Path, help="keep finished runs here, and skip them next time")
    options = parser.parse_args()
    logging.getLogger("noisyfilter").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", "noisyfilter")
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    runs = dict(map(json.loads, lines))

    def mean_accuracy(case: Case, cleaner: str) -> float:
        keys = [
            f"{case.data} {case.noise} {case.epochs} {case.augmentation} {cleaner} {s}"
            for s in range(options.seeds or case.seeds)
        ]
        for seed, key in enumerate(keys):
            if key not in runs:
                runs[key] = train(options.data, case, cleaner, seed, options.bfloat16)
                if options.log:
                    with options.log.open("a") as log:
                        print(json.dumps([key, runs[key]]), file=log)
        return float(np.mean([runs[key]["accuracy"] for key in keys]))

    print("| Case | Cleaner | Plain | Cleaned | Clean labels | Won back |\n" + "|---" * 6 + "|")
    for name in options.cases:
        case = CASES[name]
        plain = mean_accuracy(case, "plain")
        ceiling = mean_accuracy(case._replace(noise="clean"), "plain")
        for cleaner in case.cleaners:
            cleaned = mean_accuracy(case, cleaner)
            won = "" if case.noise == "clean" else f"{(cleaned - plain) / (ceiling - plain):.0%}"
            figures = " | ".join(f"{value:.4f}" for value in (plain, cleaned, ceiling))
            print(f"| {name} | {cleaner} | {figures} | {won} |", flush=True)


if __name__ == "__main__":
    main()
