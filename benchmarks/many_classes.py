"""The default on dozens of classes to a thousand, beside cleanlab.

Each row joins samples of some real data sets, and its class is the tuple of theirs.
"""

from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

import peer
from data import arguments, load
from panel import measure, print_cells, summarise
from timing import quiet

ROWS_PER_CLASS, LEAST_ROWS, COMPONENTS = 12, 6000, 32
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


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    quiet()
    figures = np.stack([measure(*joined(options.data, names), seed=0) for names in JOINED])
    print_cells([" + ".join(names) for names in JOINED], figures)
    summarise("All", figures)
