"""Time and memory, beside the peers in the same run. Run nothing else meanwhile."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import noisyfilter as nf
from data import arguments, clusters, corrupt, f1, generated, load, table
from noisyfilter import detect
from noisyfilter.runtime.checks import TASKS
from noisyfilter.search import Space
from timing import in_own_process, peak_gib, quiet, timed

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
}


def first_call(root: Path, rows: int, who: str) -> list[Any]:
    """Seconds and F1. The data are DINOv2 features, or beyond their number, clusters."""
    x, truth = clusters(rows, 128, 100) if rows > 50_000 else load(root, "cifar10_dinov2")
    x, truth = x[:rows].astype(np.float32), truth[:rows]
    given = corrupt(truth, "sym", 0.15)
    if who == "limits":
        return [timed(Space.of(x).neighbours, 10)[0], timed(x.sum, axis=0)[0]]
    if who == "Datalab":
        import peer

        seconds, flagged = timed(peer.datalab, x, given)
    else:
        seconds, flagged = timed(lambda: detect(x, given).flagged)
    return [seconds, f1(flagged, given != truth)]


def against_datalab(root: Path) -> None:
    def row(rows: int, shape: str) -> list[object]:
        def measured(who: str, repeats: int) -> list[float]:
            runs = [in_own_process(first_call, root, rows, who) for _ in range(repeats)]
            return np.median(runs, axis=0).tolist()

        (theirs, their_f1), (ours, our_f1) = (
            measured("Datalab", 3 if rows == 1000 else 1),
            measured("ours", 3),
        )
        return [
            shape,
            theirs,
            ours,
            f"{theirs / ours:.1f}x",
            their_f1,
            our_f1,
            *measured("limits", 1),
        ]

    head = ["First call", "Datalab, s", "detect, s", "Speed-up", "Datalab F1", "detect F1"]
    sizes = {1000: "1,000 x 384", 50_000: "50,000 x 384", 200_000: "200,000 x 128"}
    table([*head, "Search alone, s", "One pass, s"], (row(*size) for size in sizes.items()))


def target_call(task: str, who: str) -> list[Any]:
    import peer

    x, given, wrong = generated(task, 50_000, 64)
    dense = given.toarray() if task == "multilabel" else given
    if who == "folds":
        return [timed(peer.cross_validated, x, dense, task)[0]]
    if who == "ours":
        seconds, flagged = timed(lambda: detect(x, given).flagged)
    else:
        seconds, (flagged, _) = timed(peer.other_targets, x, dense, task)
    return [seconds, f1(flagged, wrong)]


def other_targets(root: Path) -> None:
    def row(task: str) -> list[object]:
        calls = (in_own_process(target_call, task, who) for who in ("peer", "folds", "ours"))
        (theirs, their_f1), (folds,), (ours, our_f1) = calls
        return [task, theirs, folds, ours, f"{theirs / ours:.1f}x", their_f1, our_f1]

    head = ["50,000 x 64", "cleanlab, s", "Its cross-validation, s", "detect, s", "Speed-up"]
    table([*head, "Their F1", "Our F1"], map(row, TASKS[2:]))


def paper_methods(root: Path) -> None:
    import peer

    x, truth = load(root, "fashion")
    features, given = peer.hand_scaled(x), corrupt(truth, "sym", 0.15)

    def rows() -> Iterator[list[object]]:
        seconds, flagged = timed(peer.datalab, features, given)
        yield ["Datalab", seconds, f1(flagged, given != truth)]
        for name in ("krng", "srng", "dbscan"):
            seconds, result = timed(nf.detect, features, given, embed=None, method=name, repeats=3)
            yield [name, seconds, f1(result.flagged, given != truth)]

    table(["60,000 x 128", "Seconds", "F1"], rows())


def dbscan(root: Path) -> None:
    from sklearn.cluster import DBSCAN

    import peer

    x, truth = load(root, "fashion")
    components, given = peer.hand_scaled(x), corrupt(truth, "sym", 0.15)

    def scikit_learn(features: np.ndarray, eps: float) -> np.ndarray:
        noise = np.zeros(len(given), bool)
        for label in range(10):
            noise[given == label] = DBSCAN(eps).fit_predict(features[given == label]) < 0
        return noise

    def row(width: int) -> list[object]:
        widest = np.argsort(-components.var(axis=0))[:width]
        features = np.ascontiguousarray(components[:, widest])
        eps = float(np.median(np.sort(torch.cdist(*[torch.tensor(features[:6000])] * 2))[:, 4]))
        ours = partial(nf.detect, features, given, embed=None, method=nf.DBSCAN(eps))
        # In turns, so that a slow spell of the machine hits both.
        turns = [(timed(scikit_learn, features, eps), timed(ours)) for _ in range(9)]
        (_, noise), (_, result) = turns[0]
        times = np.median([[seconds for seconds, _ in turn] for turn in turns], axis=0)
        scores = (f1(found, given != truth) for found in (noise, result.flagged))
        return [f"60,000 x {width}", *times, f"{times[0] / times[1]:.1f}x", *scores]

    head = ["Data", "scikit-learn, s", "DBSCAN(eps), s", "Speed-up", "Their F1", "Our F1"]
    table(head, map(row, (24, 128)))


def scale_row(task: str, rows: int, width: int, outputs: int) -> list[object]:
    if task == "multiclass":
        x, truth = clusters(rows, width, outputs)
        wrong = (given := corrupt(truth, "sym", 0.15)) != truth
    else:
        x, given, wrong = generated(task, rows, width, outputs)
    seconds, result = timed(detect, x, given)
    return [task, f"{rows:,} x {width}", outputs, seconds, peak_gib(), f1(result.flagged, wrong)]


def scale(root: Path) -> None:
    outputs = zip(TASKS[1:], (1000, 50, 1), strict=True)
    cases = [(task, rows, 128, count) for task, count in outputs for rows in (100_000, 1_000_000)]
    rows = (
        in_own_process(scale_row, *case) for case in [*cases, ("multilabel", 200_000, 128, 2000)]
    )
    table(["Task", "Data", "Classes, tags or targets", "Seconds", "Peak GiB", "F1"], rows)


def fashion(root: Path, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Beyond its 60,000 images, Fashion again with each image shifted by a pixel or two."""
    x, truth = load(root, "fashion")
    shifts = [(0, 0), (0, 2), (2, 0), (0, -2), (-2, 0), (1, 1), (1, -1), (-1, 1), (-1, -1), (2, 2)]
    copies = [np.roll(x[:size], shift, (1, 2)) for shift in shifts[: -(-size // len(x))]]
    return np.concatenate(copies), np.resize(truth, size)


def stage_row(root: Path, stage: str, size: int) -> list[object]:
    embed, method = STAGES[stage]
    on_images = embed is not None
    x, truth = fashion(root, size) if on_images else clusters(size, 128, min(size // 100, 100))
    given, model = corrupt(truth, "sym", 0.15), None
    nf.detect(x[:100], given[:100] % 2, embed=embed if stage == "Pretrained" else None)  # Imports.
    if stage == "ModelFeatures":
        import networks

        x, model, direct = x[:, None] / np.float32(255), networks.network("fashion", 0), ""
    elif stage == "Pretrained" and size > 60_000:
        direct = ""  # It takes minutes, nearly all in the backbone that both interfaces run.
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
    cells = [(stage, size) for size in (1000, 60_000, 600_000) for stage in STAGES]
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
    from training import cifar, train

    (task,) = cifar(50, "shift+flip")(root, 0)
    run = train(task, True, "filter", 0, torch.ops.mkldnn._is_mkldnn_bf16_supported())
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
    for part in (
        against_datalab,
        other_targets,
        paper_methods,
        dbscan,
        scale,
        stages,
        wrapper,
        training,
        page,
    )
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    options = parser.parse_args()
    quiet()
    for name in options.parts:
        print()
        PARTS[name](options.data)
