"""A small network on tags and on numbers with injected errors: plain, and with the filter."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.metrics import average_precision_score, root_mean_squared_error
from sklearn.preprocessing import StandardScaler
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import networks
import noisyfilter as nf
from data import arguments, corrupt_numbers, corrupt_tags, load, table
from targets import airquality
from tasks import perceptron
from timing import quiet

EPOCHS, BATCH = 60, 64


class Case(NamedTuple):
    read: Callable[[Path], tuple[np.ndarray, np.ndarray]]
    corrupt: Callable[..., np.ndarray]
    share: float
    loss: Callable[..., torch.Tensor]
    measure: Callable[..., float]


CASES = {
    "scene, mean average precision": Case(
        lambda root: load(root, "multilabel/scene"),
        corrupt_tags,
        0.2,
        functional.binary_cross_entropy_with_logits,
        average_precision_score,
    ),
    "airquality_co, RMSE": Case(
        airquality, corrupt_numbers, 0.1, functional.mse_loss, root_mean_squared_error
    ),
}


def train(root: Path, case: Case, noisy: bool, filtered: bool, seed: int) -> float:
    inputs, truth = case.read(root)
    x = torch.from_numpy(StandardScaler().fit_transform(inputs)).float()
    test, rows = np.split(np.random.default_rng(seed).permutation(len(x)), [len(x) // 3])
    given = case.corrupt(truth[rows], case.share, seed) if noisy else truth[rows]
    dataset = TensorDataset(x[rows], torch.from_numpy(given).float().view(len(rows), -1))
    torch.manual_seed(seed)
    model = perceptron(x.shape[1], 256, 256, dataset.tensors[1].shape[1])
    loader = DataLoader(nf.FilteredDataset(dataset) if filtered else dataset, BATCH, True)
    step = nf.NoiseFilter(loader, model).step if filtered else None
    networks.fit(model, loader, EPOCHS, step, augment=torch.nn.Identity(), loss=case.loss)
    with torch.no_grad():
        return float(case.measure(truth[test], model(x[test]).numpy()))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    quiet()
    torch.set_flush_denormal(True)

    def row(name: str) -> list[object]:
        runs = [(noisy, filtered) for noisy in (True, False) for filtered in (False, True)]
        figures = np.array(
            [
                [train(options.data, CASES[name], *run, seed) for run in runs]
                for seed in range(options.seeds)
            ]
        )
        plain, filtered, clean, _ = means = figures.mean(axis=0)
        won = f"{(filtered - plain) / (clean - plain):.0%}"
        return [name, *(f"{each:.4f}" for each in (*means, figures[:, 2].std(ddof=1))), won]

    head = ["Case", "Plain", "Filtered", "Clean", "Clean, filtered", "Seed deviation", "Won back"]
    table(head, map(row, CASES))


if __name__ == "__main__":
    main()
