"""Tags and numbers: errors found beside cleanlab, and the share of clean data flagged."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import noisyfilter as nf
from data import arguments, corrupt_numbers, corrupt_tags, f1, load, swap_tags, table
from timing import quiet

# Name, inputs, true targets and given targets.
Case = tuple[str, np.ndarray, np.ndarray, np.ndarray]
TAG_SETS = ("scene", "emotions", "medical", "bibtex")


def tags(root: Path) -> Iterator[Case]:
    for name in TAG_SETS:
        x, truth = load(root, f"multilabel/{name}")
        yield name, x, truth, corrupt_tags(truth, 0.2)


def swapped_tags(root: Path) -> Iterator[Case]:
    for name, x, truth, _ in tags(root):
        yield name, x, truth, swap_tags(truth, 0.1)


def single_tags(root: Path) -> Iterator[Case]:
    """The panel's sets of three classes or more, with each row's class as its only tag."""
    for path in sorted(root.glob("panel/*.npz")):
        x, classes = load(path.parent, path.stem)
        if (truth := (classes[:, None] == np.unique(classes)).astype(int)).shape[1] > 2:
            yield path.stem, x, truth, swap_tags(truth, 0.1)


def airquality(root: Path) -> tuple[np.ndarray, np.ndarray]:
    air = pd.read_csv(root / "files/airquality_co.csv")
    return pd.get_dummies(air.iloc[:, :-3]).to_numpy(float), air["true_label"].to_numpy()


def numbers(root: Path) -> Iterator[Case]:
    assay = pd.read_csv(root / "files/telomere_ts.csv")
    given = assay["given_label"].to_numpy()
    truth = np.where(assay["true_error"], assay["true_label"], given)
    yield "telomere_ts", assay.filter(like="true.").to_numpy(), truth, given
    abalone = pd.get_dummies(pd.read_csv(root / "files/abalone.csv"), dtype=float)
    rings = abalone.pop("rings").to_numpy()
    for name, x, truth in (
        ("abalone", abalone.to_numpy(), rings),
        ("airquality_co", *airquality(root)),
    ):
        yield name, x, truth, corrupt_numbers(truth, 0.1)


def panel_columns(root: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Tables, with their columns in order of how well the others predict them linearly."""
    for path in sorted(root.glob("panel/*.npz")):
        x = np.load(path)["x"].astype(float)
        x = x[:, x.std(axis=0) > 0]
        varied = np.flatnonzero([len(np.unique(column)) > 40 for column in x.T])
        if len(varied) >= 5 and x.shape[1] <= 128:
            inflation = np.linalg.inv(np.corrcoef(x.T) + 1e-3 * np.eye(x.shape[1])).diagonal()
            yield path.stem, x, varied[np.argsort(-inflation[varied])]


def further_numbers(root: Path) -> Iterator[Case]:
    """A middling column of each table, from its other columns."""
    for name, x, order in panel_columns(root):
        column = order[len(order) // 2]
        yield name, np.delete(x, column, axis=1), x[:, column], corrupt_numbers(x[:, column], 0.1)


def further_tags(root: Path) -> Iterator[Case]:
    """One to three images laid over each other, with their classes as tags; and tables, with
    a tag for each of some columns that is among its highest quarter.
    """
    rng = np.random.default_rng(0)
    for name in ("cifar10_dinov2", "mnist", "fashion", "letter"):
        x, classes = load(root, name)
        parts, used = rng.integers(len(x), size=(3000, 3)), rng.random((3000, 3)) < (1, 0.5, 0.2)
        truth = (np.eye(classes.max() + 1, dtype=int)[classes[parts]] * used[..., None]).max(axis=1)
        mixed = np.einsum("np...,np->n...", x[parts].astype(np.float32), used.astype(np.float32))
        yield name, mixed, truth, corrupt_tags(truth, 0.2)
    for name, x, order in panel_columns(root):
        if len(order) >= 16:
            columns = order[::3][:8]
            truth = (x[:, columns] > np.quantile(x[:, columns], 0.75, axis=0)).astype(int)
            yield name, np.delete(x, columns, axis=1), truth, corrupt_tags(truth, 0.2)


SETS: dict[str, tuple[str, Callable[[Path], Iterator[Case]]]] = {
    "tags": ("multilabel", tags),
    "swapped-tags": ("multilabel", swapped_tags),
    "single-tags": ("multilabel", single_tags),
    "numbers": ("regression", numbers),
    "further-tags": ("multilabel", further_tags),
    "further-numbers": ("regression", further_numbers),
}


def ours(x: np.ndarray, given: np.ndarray, task: str) -> tuple[np.ndarray, np.ndarray]:
    result = nf.detect(x, given, task=task)
    return result.flagged, result.score


def figures(find: Callable[..., tuple], case: Case, task: str) -> list[float]:
    _, x, truth, given = case
    wrong = (truth != given).reshape(len(x), -1).any(axis=1)
    flagged, score = find(x, given, task)
    clean = find(x, truth, task)[0].mean()
    return [f1(flagged, wrong), float(average_precision_score(wrong, score)), float(clean)]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=list(SETS))
    parser.add_argument("--skip-peer", action="store_true", help="do not run cleanlab")
    options = parser.parse_args()
    quiet()
    finders = {"Our": ours}
    if not options.skip_peer:
        import peer

        finders["cleanlab's"] = peer.other_targets

    def rows(task: str, cases: Iterator[Case]) -> Iterator[list[object]]:
        lines = []
        for case in cases:
            lines.append([cell for find in finders.values() for cell in figures(find, case, task)])
            yield [case[0], *lines[-1]]
        yield ["Mean", *np.mean(lines, axis=0).tolist()]

    head = [f"{who} {what}" for who in finders for what in ("F1", "AP", "clean flagged")]
    for name in options.sets:
        task, cases = SETS[name]
        table([name, *head], rows(task, cases(options.data)))
        print()


if __name__ == "__main__":
    main()
