"""Detection on raw inputs with default arguments, beside cleanlab's best of three set-ups."""

import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA

import noisyfilter as nf
import peer
from data import HUMAN_LABELS, arguments, calibration_error, f1, given_labels, load, table

MAIN = ("mnist", "fashion", "cifar10_dinov2", "cnae9", "dry_bean", "letter", "spambase", "htru2")
NOISES = ("clean", "sym15", "sym40", "pair30")
HEAD = ["Data", "Noise", "cleanlab", "noisyfilter", "Error ratio", "Rate error", "Calibration"]

Case = tuple[str, np.ndarray, np.ndarray, tuple[str, ...]]


def noises_for(truth: np.ndarray) -> tuple[str, ...]:
    two_classes = len(np.unique(truth)) == 2
    return tuple(noise for noise in NOISES if not (two_classes and noise == "sym40"))


def main_cases(root: Path) -> Iterator[Case]:
    for name in MAIN:
        x, truth = load(root, name)
        yield name, x, truth, noises_for(truth)
    yield "cifar10_dinov2", *load(root, "cifar10_dinov2"), HUMAN_LABELS


def weak_cases(root: Path) -> Iterator[Case]:
    yield "yeast", *load(root, "yeast"), ("clean", "sym15")
    yield "cifar10", *load(root, "cifar10"), ("clean",)
    x, truth = load(root, "fashion")
    components = PCA(12, random_state=0).fit_transform(x.reshape(len(x), -1).astype(np.float32))
    yield "fashion, 12 components", components, truth, ("clean", "sym15")
    rng = np.random.default_rng(0)
    yield "no signal", rng.normal(size=(5000, 32)), rng.integers(0, 10, 5000), ("clean",)


def further_cases(root: Path) -> Iterator[Case]:
    for name in ("digits", "wine", "iris", "breast_cancer"):
        x, truth = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, x, truth, noises_for(truth) + (("sym60",) if name == "digits" else ())
    # Fashion's test images, and its classes in another order.
    x, truth = load(root, "fashion", train=False)
    yield "fashion test", x, truth, ("sym60",)
    yield "mnist test", *load(root, "mnist", train=False), ("sym60",)
    x, truth = load(root, "fashion")
    order = np.random.default_rng(1).permutation(10)
    sizes = np.geomspace(6000, 120, 10).astype(int)
    rows = np.concatenate(
        [np.flatnonzero(truth == c)[:n] for c, n in zip(order, sizes, strict=True)]
    )
    yield "fashion 50:1", x[rows], truth[rows], NOISES


def compare(root: Path, cases: Iterator[Case], seed: int) -> None:
    ratios = []

    def rows() -> Iterator[list[object]]:
        for name, x, truth, noises in cases:
            features = peer.hand_scaled(x)
            for noise in noises:
                given = given_labels(root, name, truth, noise, seed)
                result, theirs = nf.detect(x, given), peer.setups(features, given).values()
                if noise == "clean":
                    yield [
                        name,
                        noise,
                        min(f.mean() for f in theirs),
                        result.flagged.mean(),
                        "",
                        "",
                        "",
                    ]
                    continue
                wrong = given != truth
                ours, best = f1(result.flagged, wrong), max(f1(flags, wrong) for flags in theirs)
                # Half a sample keeps a perfect score from zeroing the geometric mean.
                ratios.append(max(1 - ours, 0.25 / wrong.sum()) / max(1 - best, 0.25 / wrong.sum()))
                rate = f"{result.noise_rate - wrong.mean():+.3f}"
                yield [
                    name,
                    noise,
                    best,
                    ours,
                    ratios[-1],
                    rate,
                    calibration_error(result.score, wrong),
                ]

    table(HEAD, rows())
    print(f"\nGeometric mean of {len(ratios)} error ratios: {np.exp(np.log(ratios).mean()):.3f}\n")


GROUPS = {"main": main_cases, "weak": weak_cases, "further": further_cases}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--groups", nargs="+", default=list(GROUPS), choices=list(GROUPS))
    parser.add_argument("--seed", type=int, default=0, help="of the injected noise")
    options = parser.parse_args()
    logging.getLogger("noisyfilter").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", "noisyfilter")
    print("F1 for noisy labels; the share flagged for clean ones.")
    for group in options.groups:
        print(f"\n{group}\n")
        compare(options.data, GROUPS[group](options.data), options.seed)
