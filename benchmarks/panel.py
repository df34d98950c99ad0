"""The default on ordinary data sets, and on errors that people made, beside cleanlab."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import noisyfilter as nf
import peer
from data import arguments, corrupt, f1, load, table
from timing import quiet

NOISES = {
    "Clean": ("sym", 0.0),
    "Uniform 5%": ("sym", 0.05),
    "Uniform 20%": ("sym", 0.2),
    "Uniform 35%": ("sym", 0.35),
    "Pairs 20%": ("pair", 0.2),
}
TOOLS = ("cleanlab", "noisyfilter", "Told the rate")
# An interval counts as holding the rate if it comes this near.
SLACK = 0.005


def measure(x: np.ndarray, truth: np.ndarray, seed: int) -> np.ndarray:
    """(noises, 5): each tool's figure, whether the interval holds the rate, and its width."""
    features, figures = peer.hand_scaled(x), np.full((len(NOISES), 5), np.nan)
    for cell, (kind, share) in zip(figures, NOISES.values(), strict=True):
        if kind == "pair" and len(np.unique(truth)) < 3:
            continue
        given = corrupt(truth, kind, share, seed)
        result, told = (nf.detect(x, given, method=nf.NoiseModel(rate)) for rate in (None, share))
        flags = peer.setups(features, given)["mean"], result.flagged, told.flagged
        low, high = result.noise_interval
        cell[:3] = [f1(flagged, given != truth) if share else flagged.mean() for flagged in flags]
        cell[3:] = low - SLACK <= share <= high + SLACK, high - low
    return figures


def summarise(title: str, figures: np.ndarray) -> None:
    print(f"\n{title}, {len(figures)} data sets\n")
    means, most = np.nanmean(figures, axis=0), figures[:, 0].max(axis=0)
    rows = [
        [tool, f"{means[0, i]:.3f} ({most[i]:.3f})", *means[1:, i]] for i, tool in enumerate(TOOLS)
    ]
    table(["", *NOISES], rows)
    held, width = np.nanmean(figures[..., 3]), np.nanmedian(figures[..., 4])
    print(f"\nThe interval holds the rate in {held:.1%} of cells. Its median width is {width:.3f}.")


def print_cells(names: list[str], figures: np.ndarray) -> None:
    print("F1 for noisy labels, and the share flagged for clean ones: cleanlab / ours / told.\n")
    rows = (
        [name, *(" / ".join(f"{value:.2f}" for value in cell[:3]) for cell in cells)]
        for name, cells in zip(names, figures, strict=True)
    )
    table(["Data", *NOISES], rows)


def panel(folder: Path, seed: int) -> None:
    names = [path.stem for path in sorted(folder.glob("*.npz"))]
    figures = np.stack([measure(*load(folder, name), seed) for name in names])
    print_cells(names, figures)
    summarise("First, third, fifth and so on", figures[::2])
    summarise("The others", figures[1::2])
    summarise("All", figures)


def after_verdicts(x: np.ndarray, given: np.ndarray, truth: np.ndarray, seed: int) -> nf.Result:
    rows = np.random.default_rng(seed).choice(len(x), 100, replace=False).tolist()
    verdicts = [
        {"row": row, "given": str(given[row]), "verdict": "relabel", "label": str(truth[row])}
        for row in rows
    ]
    review = {"format": "noisyfilter-review", "version": 1, "samples": len(x), "verdicts": verdicts}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "review.json")
        path.write_text(json.dumps(review))
        return nf.detect(x, given, review=path)


def human_errors(root: Path, seed: int) -> Iterator[list[object]]:
    def theirs(x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return peer.setups(peer.hand_scaled(x), given)["mean"]

    def row(title: str, wrong: np.ndarray, flags: np.ndarray, result: nf.Result) -> list[object]:
        interval = "{:.3f} to {:.3f}".format(*result.noise_interval)
        return [title, f1(flags, wrong), f1(result.flagged, wrong), wrong.mean(), interval]

    cifar = np.load(root / "cifar10_dinov2.npz")
    x, truth = cifar["x"][:5000], cifar["y"][:5000]
    for name in ("aggre", "worst"):
        given, some = cifar[name][:1000], x[:1000]
        wrong = given != truth[:1000]
        yield row(f"CIFAR-10N {name}, 1,000", wrong, theirs(some, given), nf.detect(some, given))
    given, model = cifar["rand1"][:5000], LogisticRegression(max_iter=200)
    p = cross_val_predict(model, peer.hand_scaled(x), given, cv=5, method="predict_proba")
    flags, result = find_label_issues(given, p, n_jobs=1), nf.detect(None, given, pred_probs=p)
    yield row("CIFAR-10N rand1, 5,000, only `pred_probs`", given != truth, flags, result)

    news = np.load(root / "noisyag_minilm.npz")
    x, given, truth = news["x"], news["given"], news["y"]
    flags, wrong = theirs(x, given), given != truth
    yield row("NoisyAG-News", wrong, flags, nf.detect(x, given))
    yield row("Told the rate", wrong, flags, nf.detect(x, given, method=nf.NoiseModel(0.2)))
    yield row("After 100 random verdicts", wrong, flags, after_verdicts(x, given, truth, seed))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument(
        "--parts", nargs="+", default=["panel", "human"], choices=["panel", "human"]
    )
    parser.add_argument("--folder", default="panel", help="in the data folder; .npz files of x, y")
    parser.add_argument("--seed", type=int, default=0, help="of the injected noise")
    options = parser.parse_args()
    quiet()
    if "panel" in options.parts:
        panel(options.data / options.folder, options.seed)
    if "human" in options.parts:
        print()
        head = ["Labels", "cleanlab", "noisyfilter", "True rate", "Interval"]
        table(head, human_errors(options.data, options.seed))
