"""Opening what a command was pointed at."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from noisyfilter.data.columns import find_column, folded_name, without_column
from noisyfilter.data.files import FORMATS, TableFile, open_table
from noisyfilter.data.keys import Keys, read_ids
from noisyfilter.data.originals import Originals
from noisyfilter.runtime.extras import require
from noisyfilter.runtime.storage import read_arrays
lazy from noisyfilter.data import ArraySamples
lazy from noisyfilter.data.folder import ClassFolders

TABLE_OPTIONS = ("label", "id", "split", "ignore", "encoding")


@dataclass(frozen=True)
class Table:
    file: TableFile
    originals: Originals
    keys: Keys
    split: Any

    def samples(self, task: str = "auto") -> ArraySamples:
        samples = ArraySamples(self.originals, self.file.labels(task), task=task, split=self.split)
        samples.keys, samples.notes = self.keys, [*self.file.notes, *samples.notes]
        del self.originals.columns  # The samples have their own copy, and a pass needs the room.
        return samples


def kind_of(options: Namespace) -> str:
    """ "folder", "table" or "arrays", once the options are known to suit it."""
    path = options.path
    if not path.exists():
        raise ValueError(f"{path} does not exist.")
    if not path.is_dir() and path.suffix.lower() in FORMATS:
        if options.label is None:
            raise ValueError(
                f"{path} is neither a folder nor an .npz file. For a table, name its column of "
                "labels with --label."
            )
        return "table"
    if not path.is_dir() and path.suffix.lower() != ".npz":
        raise ValueError(
            f"{path} is neither a folder nor an .npz file nor a table ({', '.join(FORMATS)}). "
            "Save a spreadsheet as CSV, and unpack an archive."
        )
    if given := [f"--{name}" for name in TABLE_OPTIONS if getattr(options, name) is not None]:
        raise ValueError(f"{' and '.join(given)}: only for tables, and {path} is none.")
    if path.is_dir() and options.task not in ("auto", "multiclass"):
        raise ValueError(f"--task {options.task}: class folders give each sample one class.")
    return "folder" if path.is_dir() else "arrays"


def check_outside(out: Path, inputs: Iterable[Path]) -> None:
    if any(out.resolve().is_relative_to(path.resolve()) for path in inputs):
        raise ValueError(f"--out {out} would write into the input. Choose another place.")


def read_folder(options: Namespace) -> ClassFolders:
    has_splits = options.top_level and options.top_level == "splits"
    images = ClassFolders(options.path.resolve(), has_splits)
    check_outside(options.out, images.folders)
    for path, reason in images.unreadable.items():
        print(f"Skipped {path!r}: {reason}", file=sys.stderr)
    return images


def read_table(options: Namespace) -> Table:
    file = open_table(options.path, options.label, options.encoding)
    frame = without_column(file.frame, file.label)

    def column(option: str, name: str | None) -> Any:
        if name is None:
            return None
        return frame.iloc[:, find_column(list(frame.columns), name, option)]

    ids, split = column("--id", options.id), column("--split", options.split)
    others = [ids, split, *(column("--ignore", name) for name in options.ignore or ())]
    originals = Originals(frame, ignored=[cells.name for cells in others if cells is not None])
    names = None if ids is None else read_ids(ids, len(frame), f"The values of --id {options.id}")
    keys = originals.keys()
    keys = replace(keys, fingerprint=keys.fingerprints.take)
    if names is not None:
        keys = replace(keys, kind=f"column {folded_name(ids.name)}", names=names)
    require("pyarrow", "report").default_memory_pool().release_unused()  # Of reading the columns.
    return Table(file, originals, keys, split)


def read_npz(path: Path, task: str) -> ArraySamples:
    with path.open("rb") as file:
        arrays = read_arrays(
            file, f"{path} is cut off, damaged or not an .npz file of plain arrays"
        )
    if not {"x", "y"} <= set(arrays):
        raise ValueError(f"{path} must hold arrays named x and y, but has {list(arrays)}.")
    return ArraySamples(
        arrays["x"], arrays["y"], task=task, ids=arrays.get("ids"), split=arrays.get("split")
    )
