"""The default on dozens of classes to a thousand, beside cleanlab.

Each row joins samples of some real data sets, and its class is the tuple of theirs.
"""

from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestCentroid, NearestNeighbors

import noisyfilter as nf
import peer
from data import arguments, f1, load, table
from panel import TOOLS, measure, print_cells, summarise
from timing import quiet

ROWS_PER_CLASS, LEAST_ROWS, COMPONENTS = 12, 6000, 32
CONFUSED, LIKE_CLASSES = 0.2, 3
JOINED = (
    ("cifar10_dinov2",) * 2,
    ("cifar10_dinov2",) * 3,
    ("fashion",) * 2,
    ("cifar10",) * 2,
    ("mnist",) * 2,
    ("mnist",) * 3,
    ("noisyag_minilm",) * 3,
    ("cnae9",) * 2,
    ("dry_bean", "letter"),
    ("cifar10", "mnist"),
)


def joined(root: Path, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    rng, parts = np.random.default_rng(0), [load(root, name) for name in names]
    classes = np.prod([len(np.unique(y)) for _, y in parts])
    count = min(max(LEAST_ROWS, ROWS_PER_CLASS * classes), *(len(y) for _, y in parts))
    columns, labels = [], []
    for x, y in parts:
        rows = rng.permutation(len(y))[:count]
        scaled = peer.hand_scaled(x[rows])
        reduced = PCA(min(COMPONENTS, scaled.shape[1]), random_state=0).fit_transform(scaled)
        columns.append(reduced / np.linalg.norm(reduced, axis=1).mean())
        labels.append(y[rows])
    return np.hstack(columns), np.unique(np.stack(labels, 1), axis=0, return_inverse=True)[1]


def confusions(x: np.ndarray, truth: np.ndarray) -> list[float]:
    """Each tool's F1, where a share of the rows gets one of the classes nearest to its own."""
    rng, given = np.random.default_rng(0), truth.copy()
    centres = NearestCentroid().fit(x, truth).centroids_
    nearest = NearestNeighbors(n_neighbors=LIKE_CLASSES).fit(centres).kneighbors()[1]
    rows = rng.choice(len(truth), round(CONFUSED * len(truth)), replace=False)
    given[rows] = nearest[truth[rows], rng.integers(LIKE_CLASSES, size=len(rows))]
    ours = (nf.detect(x, given, method=nf.NoiseModel(rate)).flagged for rate in (None, CONFUSED))
    theirs = peer.setups(peer.hand_scaled(x), given)["mean"]
    return [f1(flagged, given != truth) for flagged in (theirs, *ours)]


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    quiet()
    data = {" + ".join(names): joined(options.data, names) for names in JOINED}
    figures = np.stack([measure(x, truth, seed=0) for x, truth in data.values()])
    print_cells(list(data), figures)
    summarise("All", figures)
    scores = {name: confusions(x, truth) for name, (x, truth) in data.items()}
    scores["Mean"] = np.mean(list(scores.values()), axis=0).tolist()
    print(f"\nLike classes {CONFUSED:.0%}\n")
    table(["Data", *TOOLS], ([name, *row] for name, row in scores.items()))
