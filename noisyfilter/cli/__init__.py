"""The ``noisyfilter`` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

lazy import torch

from noisyfilter.runtime.checks import TASKS


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        # Only now, so that help and a mistyped option do not wait for torch.
        getattr(import_module(f"{__name__}.{options.command}"), options.command)(options)
    except (ValueError, TypeError, OSError, ImportError, RuntimeError) as error:
        print(f"noisyfilter: error: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("noisyfilter", description="Find mislabeled samples.")
    commands = parser.add_subparsers(required=True, dest="command")

    command = commands.add_parser("scan", help="check a dataset, and write a report page")
    add = command.add_argument
    add("path", type=Path, help="a table, a folder of class folders, or an .npz file of x and y")
    add("--out", type=Path, required=True, metavar="DIR", help="where to write the results")
    _add_reading_options(command)
    add("--split", metavar="COLUMN", help="the column that names each row's split")
    add("--ignore", metavar="COLUMN", action="append", help="a column not to judge by; repeatable")
    add(
        "--embed",
        default="auto",
        help="auto, pca, cae, none; or a pretrained backbone's folder or hub name, such as "
        "facebook/dinov2-small (default: auto)",
    )
    add("--size", type=int, help="run the backbone at this image size; smaller is faster")
    add("--method", default="auto", help="auto, krng, srng or dbscan (default: auto)")
    add("--noise-rate", type=float, metavar="SHARE", help="the share of wrong labels, if known")
    add("--device", type=_device, help="such as cpu or cuda:1 (default: CUDA where there is one)")
    add("--seed", type=int, default=0)

    command = commands.add_parser("apply", help="write a corrected copy of a table or a folder")
    command.set_defaults(split=None, ignore=None)
    add = command.add_argument
    add("path", type=Path, help="a table, or a folder of class folders")
    add("--out", type=Path, required=True, metavar="DEST", help="the copy, which must not exist")
    _add_reading_options(command)
    add("--sure", type=Path, metavar="RESULT", help="add the sure relabels in a scan's result.npz")
    return parser


def _add_reading_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--review", type=Path, metavar="FILE", help="verdicts downloaded from a report")
    add("--label", metavar="COLUMN", help="a table's column of labels")
    add("--task", default="auto", choices=TASKS, help="the kind of label (default: auto)")
    add("--id", metavar="COLUMN", help="a table's column that identifies each row")
    add("--encoding", help="of a text file, such as cp932 (default: Unicode or Windows-1252)")
    add(
        "--top-level",
        choices=["classes", "splits"],
        help="what a folder's own folders are (default: splits if they are named like splits)",
    )


def _device(name: str) -> Any:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise argparse.ArgumentTypeError(f"cannot use {name!r}: {error}") from None
