"""``noisyfilter scan``: from a table, a folder or arrays to a report."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from noisyfilter.cli.inputs import check_outside, kind_of, read_folder, read_npz, read_table
from noisyfilter.cli.outputs import OUTPUTS, check_replaceable, write_report
from noisyfilter.data import Samples
from noisyfilter.data.folder import FolderSamples
from noisyfilter.embed import CAE, PCA, Pass, Pretrained
from noisyfilter.methods import DBSCAN, Method, NoiseModel, choose_method
from noisyfilter.pipeline import Pipeline, audit
from noisyfilter.results.review import Review
from noisyfilter.runtime.devices import default_device

EMBEDDERS = {"auto": "auto", "pca": PCA(), "cae": CAE(), "none": None}


def scan(options: Namespace) -> None:
    kind = kind_of(options)
    for name in OUTPUTS:
        check_outside(options.out / name, [options.path])
    check_replaceable(options.out)
    review = Review.load(options.review) if options.review else Review()
    embedder = _embedder(options.embed, options.size)
    pipeline = Pipeline.of(embedder, _method(options), "auto", options.seed)
    samples = _samples(kind, options)
    options.out.mkdir(parents=True, exist_ok=True)  # This too should fail before the long work.
    device = options.device or default_device(None)
    result = audit(pipeline, Pass(samples, np.arange(len(samples)), device, options.seed), review)
    write_report(result, options.out)
    print(result)
    print(f"Wrote {', '.join(OUTPUTS)} to {options.out}")


def _samples(kind: str, options: Namespace) -> Samples:
    if kind == "folder":
        workers = min(torch.get_num_threads() // 4, 8)  # On few cores, the maths needs them all.
        return FolderSamples(read_folder(options), workers, options.seed)
    return (
        read_table(options).samples(options.task)
        if kind == "table"
        else read_npz(options.path, options.task)
    )


def _method(options: Namespace) -> Method:
    method = choose_method(options.method)
    if options.noise_rate is None:
        return method
    if not isinstance(method, NoiseModel | DBSCAN):
        raise ValueError(f"--method {options.method} takes no --noise-rate.")
    return replace(method, noise_rate=options.noise_rate)


def _embedder(name: str, size: int | None) -> Any:
    if name in EMBEDDERS:
        return EMBEDDERS[name]
    if "/" in name or Path(name).is_dir():
        return Pretrained(name, size)
    raise ValueError(
        f"--embed must be one of {', '.join(EMBEDDERS)}, a folder, or a hub name such as "
        f"facebook/dinov2-small; got {name!r}."
    )
