"""The ``noisyfilter`` command."""

import argparse
import sys
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from noisyfilter.data.folder import ClassFolders
from noisyfilter.embed import CAE, PCA, Pretrained
from noisyfilter.methods import DBSCAN, NAMED, NoiseModel
from noisyfilter.pipeline import detect
from noisyfilter.results.result import Result
from noisyfilter.results.review import Review
from noisyfilter.training.dataset import FilteredDataset
from noisyfilter.training.noise_filter import NoiseFilter

EMBEDDERS = {"auto": "auto", "pca": PCA(), "cae": CAE(), "none": None}
OUTPUTS = PAGE, TABLE, SAVED = "report.html", "labels.csv", "result.npz"


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "noisyfilter:")  # The summary repeats them.
            result = _scan(options)
        result.to_html(options.out / PAGE)
        result.to_csv(options.out / TABLE)
        result.save(options.out / SAVED)
    except (ValueError, TypeError, OSError, ImportError, RuntimeError) as error:
        print(f"noisyfilter: error: {error}", file=sys.stderr)
        return 1
    print(result)
    print(f"Wrote {', '.join(OUTPUTS)} to {options.out}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("noisyfilter", description="Find mislabeled samples.")
    scan = parser.add_subparsers(required=True, dest="command").add_parser(
        "scan", help="check a dataset, and write a report page and a CSV file"
    )
    add = scan.add_argument
    add("path", type=Path, help="a folder of class folders, or an .npz file of x and y")
    add("--out", type=Path, required=True, metavar="DIR", help="where to write the results")
    add(
        "--embed",
        default="auto",
        help=f"{', '.join(EMBEDDERS)}; or a pretrained backbone's folder or hub name, such as "
        "facebook/dinov2-small (default: auto)",
    )
    add("--size", type=int, help="run the backbone at this image size; smaller is faster")
    add("--method", default="auto", choices=list(NAMED), help="(default: auto)")
    add("--noise-rate", type=float, metavar="SHARE", help="the share of wrong labels, if known")
    add("--device", type=_device, help="such as cpu or cuda:1 (default: CUDA where there is one)")
    add("--review", type=Path, metavar="FILE", help="verdicts downloaded from an earlier report")
    add("--seed", type=int, default=0)
    return parser


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise argparse.ArgumentTypeError(f"cannot use {name!r}: {error}") from None


def _embedder(name: str, size: int | None) -> Any:
    if name in EMBEDDERS:
        return EMBEDDERS[name]
    if "/" in name or Path(name).is_dir():
        return Pretrained(name, size)
    raise ValueError(
        f"--embed must be one of {', '.join(EMBEDDERS)}, a folder, or a hub name such as "
        f"facebook/dinov2-small; got {name!r}."
    )


def _scan(options: argparse.Namespace) -> Result:
    path, out = options.path.resolve(), options.out.resolve()
    if not path.exists():
        raise ValueError(f"{options.path} does not exist.")
    if out.is_relative_to(path) or path in (out / name for name in OUTPUTS):
        raise ValueError(f"--out {options.out} would write into the input. Choose another folder.")
    if options.review:
        Review.load(options.review)
    settings = {name: getattr(options, name) for name in ("method", "device", "review", "seed")}
    settings["embed"] = _embedder(options.embed, options.size)
    if options.noise_rate is not None:
        method = NAMED[options.method]
        if not isinstance(method, NoiseModel | DBSCAN):
            raise ValueError(f"--method {options.method} takes no --noise-rate.")
        settings["method"] = replace(method, noise_rate=options.noise_rate)
    out.mkdir(parents=True, exist_ok=True)
    return _scan_folder(path, settings) if path.is_dir() else detect(*_arrays(path), **settings)


def _scan_folder(root: Path, settings: dict[str, Any]) -> Result:
    images = ClassFolders(root)
    for path, reason in images.unreadable.items():
        print(f"Skipped {path!r}: {reason}", file=sys.stderr)
    if not len(images):
        raise ValueError(f"{root} has no readable image in a class folder, like cat/1.jpg.")
    workers = min(torch.get_num_threads() // 4, 8)  # On few cores, the maths needs them all.
    cleaner = NoiseFilter(DataLoader(FilteredDataset(images), 64, num_workers=workers), **settings)
    cleaner.step(0)
    return cleaner.result


def _arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is neither a folder nor a whole .npz file.")
    with np.load(path, allow_pickle=False) as arrays:
        if not {"x", "y"} <= set(arrays):
            raise ValueError(f"{path} must hold arrays named x and y, but has {list(arrays)}.")
        return arrays["x"], arrays["y"]
