"""Time and memory, beside the peers in the same run. Run nothing else meanwhile."""

import logging
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import noisyfilter as nf
from data import arguments, clusters, corrupt, f1, load, table

# Embedder and method. Each embedder runs with the default method, and each method on 128 features.
STAGES = {
    "auto": ("auto", "auto"),
    "None": (None, "auto"),
    "PCA": (nf.PCA(), "auto"),
    "CAE, 1 epoch": (nf.CAE(epochs=1), "auto"),
    "ModelFeatures": (nf.ModelFeatures(), "auto"),
    "Pretrained": (nf.Pretrained("timm/resnet18.a1_in1k", 32), "auto"),
    "krng": (None, "krng"),
    "srng": (None, "srng"),
    "dbscan": (None, "dbscan"),
    "auto + krng": ("auto", "krng"),
}
NEED_IMAGES = ("CAE, 1 epoch", "ModelFeatures", "Pretrained", "auto + krng")


def quiet() -> None:
    logging.getLogger("noisyfilter").setLevel(logging.WARNING)
    warnings.simplefilter("ignore")


def timed(work: Callable[..., Any], *arguments: Any, repeats: int = 1, **options: Any):
    """The median time, and the outcome."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        outcome = work(*arguments, **options)
        times.append(time.perf_counter() - started)
    return float(np.median(times)), outcome


def in_own_process(work: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
    """So that the peak memory is this work's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), quiet) as pool:
        return pool.submit(work, *arguments).result()


def peak_gib() -> str:
    status = Path("/proc/self/status").read_text()
    return f"{int(status.split('VmHWM:')[1].split()[0]) / 2**20:.2f}"


def against_datalab(root: Path) -> None:
    import peer

    def rows() -> Iterator[list[object]]:
        x, truth = load(root, "cifar10_dinov2")
        cases = [(x[:1000], truth[:1000], 9), (*clusters(1000, 16, 5), 9), (x, truth, 1)]
        for features, labels, repeats in [*cases, (*clusters(200_000, 128, 100), 1)]:
            given = corrupt(labels, "sym", 0.15)
            theirs, flags = timed(peer.datalab, features, given, repeats=repeats)
            ours, result = timed(nf.detect, features, given, repeats=repeats)
            scores = (f1(found, given != labels) for found in (flags, result.flagged))
            yield [
                "{:,} x {}".format(*features.shape),
                theirs,
                ours,
                f"{theirs / ours:.1f}x",
                *scores,
            ]

    table(["Data", "Datalab, s", "detect, s", "Speed-up", "Datalab F1", "detect F1"], rows())


def paper_methods(root: Path) -> None:
    from sklearn.cluster import DBSCAN

    import peer

    x, truth = load(root, "fashion")
    features, given = peer.hand_scaled(x), corrupt(truth, "sym", 0.15)
    eps = float(np.median(np.sort(torch.cdist(*[torch.tensor(features[:6000])] * 2))[:, 4]))

    def scikit_learn() -> np.ndarray:
        noise = np.zeros(len(given), bool)
        for label in range(10):
            noise[given == label] = DBSCAN(eps).fit_predict(features[given == label]) < 0
        return noise

    def ours(method: Any) -> Callable[[], np.ndarray]:
        return lambda: nf.detect(features, given, embed=None, method=method).flagged

    contenders = {
        "Datalab": lambda: peer.datalab(features, given),
        **{name: ours(name) for name in ("krng", "srng", "dbscan")},
        "scikit-learn's DBSCAN, by class": scikit_learn,
        "DBSCAN(eps), the same eps": ours(nf.DBSCAN(eps)),
    }
    runs = (
        (name, *timed(work, repeats=1 if name == "Datalab" else 3))
        for name, work in contenders.items()
    )
    table(["60,000 x 128", "Seconds", "F1"], ([n, s, f1(f, given != truth)] for n, s, f in runs))


def scale_row(rows: int, width: int) -> list[object]:
    x, truth = clusters(rows, width, 1000)
    given = corrupt(truth, "sym", 0.15)
    seconds, result = timed(nf.detect, x, given)
    return [
        f"{rows:,} x {width}",
        seconds,
        peak_gib(),
        f1(result.flagged, given != truth),
        *page_figures(result),
    ]


def scale(root: Path) -> None:
    rows = (in_own_process(scale_row, size, 128) for size in (100_000, 1_000_000))
    table(["1,000 classes", "Seconds", "Peak GiB", "F1", "Page, s", "Page, MB"], rows)


def stage_row(root: Path, stage: str, size: int) -> list[object]:
    embed, method = STAGES[stage]
    on_images = size <= 60_000 and (stage in NEED_IMAGES or embed is not None)
    x, truth = (
        load(root, "fashion") if on_images else clusters(size, 128, 100 if size > 1000 else 10)
    )
    x, truth, model = x[:size], truth[:size], None
    given = corrupt(truth, "sym", 0.15)
    nf.detect(x[:100], given[:100] % 2, embed=embed if stage == "Pretrained" else None)  # Imports.
    if stage == "ModelFeatures":
        import networks

        x, model, direct = x[:, None] / np.float32(255), networks.network("fashion", 0), ""
    else:
        direct, _ = timed(nf.detect, x, given, embed=embed, method=method)
    dataset = nf.FilteredDataset(TensorDataset(torch.from_numpy(x), torch.from_numpy(given)))
    cleaner = nf.NoiseFilter(DataLoader(dataset, 128), model, embed=embed, method=method)
    in_loop, _ = timed(cleaner.step, 0)
    score = f1(cleaner.result.flagged, given != truth)
    return [
        stage,
        f"{size:,}",
        "Fashion" if on_images else "clusters",
        direct,
        in_loop,
        peak_gib(),
        score,
    ]


def stages(root: Path) -> None:
    cells = [(stage, size) for size in (1000, 60_000) for stage in STAGES]
    cells += [(stage, 600_000) for stage in STAGES if stage not in NEED_IMAGES]
    head = ["Stage", "Samples", "Data", "detect, s", "NoiseFilter, s", "Peak GiB", "F1"]
    table(head, (in_own_process(stage_row, root, *cell) for cell in cells))


def wrapper(root: Path) -> None:
    from torchvision import datasets, transforms

    x, truth = load(root, "fashion")
    tensors = TensorDataset(
        torch.from_numpy(x) / 255, torch.from_numpy(corrupt(truth, "sym", 0.15))
    )
    folder = datasets.ImageFolder(root / "cifar10n_folder", transforms.ToTensor())

    def epoch(dataset: Any) -> None:
        for _ in DataLoader(dataset, 128, shuffle=True):
            pass

    def row(name: str, bare: Any) -> list[object]:
        wrapped = nf.FilteredDataset(bare)
        cleaner = nf.NoiseFilter(
            DataLoader(wrapped, 128), method="auto" if bare is tensors else "krng"
        )
        cleaner.step(0)
        times = np.median([[timed(epoch, d)[0] for d in (bare, wrapped)] for _ in range(9)], axis=0)
        changed = f"{cleaner.result.flagged.mean():.0%}"
        return [name, changed, *times, f"{times[1] / times[0] - 1:+.1%}"]

    rows = (row(*case) for case in (("TensorDataset", tensors), ("ImageFolder", folder)))
    table(["One epoch", "Changed", "Bare, s", "Wrapped, s", "Overhead"], rows)


def training(root: Path) -> None:
    from training import Case, train

    run = train(root, Case("cifar10", "worst", 50, ()), "filter", 0, bfloat16=True)
    added = run["filtering"] / (run["seconds"] - run["filtering"])
    row = [run["seconds"] - run["filtering"], run["filtering"], f"{added:+.1%}", run["accuracy"]]
    table(["Training 50 epochs, s", "Filtering, s", "Added", "Accuracy"], [row])


def page_figures(result: nf.Result) -> list[float]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "page.html")
        return [timed(result.to_html, path)[0], path.stat().st_size / 1e6]


def page(root: Path) -> None:
    def row(name: str) -> list[object]:
        x, truth = (array[:50_000] for array in load(root, name))
        result = nf.detect(x, corrupt(truth, "sym", 0.15), method="krng")
        return [f"{len(x):,} {name} images", *page_figures(result)]

    table(["to_html", "Seconds", "MB"], map(row, ("fashion", "cifar10")))


PARTS = {
    part.__name__: part
    for part in (against_datalab, paper_methods, scale, stages, wrapper, training, page)
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    options = parser.parse_args()
    quiet()
    for name in options.parts:
        print()
        PARTS[name](options.data)
