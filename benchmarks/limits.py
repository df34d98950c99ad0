"""Time and memory with one size at about ten times the usual. Run nothing else meanwhile."""

import numpy as np
import scipy.sparse
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, Dataset

import noisyfilter as nf
from data import clusters, corrupt, f1, table
from timing import in_own_process, peak_gib, timed


class Posters(Dataset):
    """scikit-learn's digits in colour, with each pixel blown up to 280 x 280."""

    def __init__(self, labels: np.ndarray) -> None:
        self.images, self.labels = (15 * torch.tensor(load_digits().images)).byte(), labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        poster = self.images[index, None, :, None, :, None].expand(3, 8, 280, 8, 280)
        return poster.reshape(3, 2240, 2240), self.labels[index]


def filter_posters(given: np.ndarray) -> nf.Result:
    cleaner = nf.NoiseFilter(DataLoader(nf.FilteredDataset(Posters(given)), 8))
    cleaner.step(0)
    return cleaner.result


def documents(rows: int, words: int) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Word counts by Zipf's law. In a third of its words, each class has its own vocabulary."""
    rng = np.random.default_rng(0)
    truth, ids = rng.integers(20, size=rows), rng.zipf(1.2, (rows, 90)) % words
    ids[:, :30] = (ids[:, :30] + 40_009 * truth[:, None]) % words
    places = np.repeat(np.arange(rows), 90), ids.ravel()
    return scipy.sparse.csr_array((np.ones(ids.size, np.float32), places), (rows, words)), truth


CASES = {
    "20,000 x 7,680": (lambda: clusters(20_000, 7680, 10), "auto"),
    "50,000 x 1,000,000, sparse": (lambda: documents(50_000, 1_000_000), "auto"),
    "200,000 x 128 in 10,000 classes": (lambda: clusters(200_000, 128, 10_000, gap=12), "auto"),
    "KRNG(k=230) on 10,000 x 128": (lambda: clusters(10_000, 128, 10), nf.CutEdge(nf.KRNG(230))),
    "1,000 images of 2,240 x 2,240": (lambda: (None, load_digits().target[:1000]), "auto"),
}


def row(name: str) -> list[object]:
    make, method = CASES[name]
    x, truth = make()
    given = corrupt(truth, "sym", 0.15)
    if x is None:
        seconds, result = timed(filter_posters, given)
    else:
        seconds, result = timed(nf.detect, x, given, method=method)
    return [name, seconds, peak_gib(), f1(result.flagged, given != truth)]


if __name__ == "__main__":
    table(["Data", "Seconds", "Peak GiB", "F1"], (in_own_process(row, name) for name in CASES))
