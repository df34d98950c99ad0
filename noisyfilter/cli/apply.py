"""``noisyfilter apply``: a corrected copy of a table or a folder."""

import os
import shutil
import sys
from argparse import Namespace
from itertools import chain, count
from pathlib import Path

import numpy as np

from noisyfilter.cli.changes import BY_FILTER, BY_REVIEW, Changes, sure_relabels
from noisyfilter.cli.inputs import check_outside, kind_of, read_folder, read_table
from noisyfilter.data.files import FORMATS
from noisyfilter.data.targets import NO_ROW, read_targets
from noisyfilter.results.review import Review
from noisyfilter.runtime.console import progress
from noisyfilter.runtime.storage import replacing, staging
lazy from noisyfilter.data.folder import ClassFolders, FolderSamples


def apply(options: Namespace) -> None:
    kind, out = kind_of(options), Path(os.path.abspath(options.out))
    listing = out.with_name(f"{out.stem if kind == 'table' else out.name}.changes.csv")
    _check_places(kind, options, listing)
    reviews = {BY_FILTER: sure_relabels(options.sure)} if options.sure else {}
    reviews |= {BY_REVIEW: Review.load(options.review)} if options.review else {}
    if not reviews:
        raise ValueError("apply needs --review, --sure or both.")

    with staging(out.parent) as finished:
        copy, new_keys = finished / out.name, {}
        if kind == "table":
            changes = _copy_table(options, reviews, copy)
        else:
            images = read_folder(options)
            samples = FolderSamples(images)
            changes = Changes.of(samples.labels(), samples.keys, reviews)
            new_keys = _copy_folder(images, changes, copy)
        with replacing(finished / listing.name) as file:
            changes.write_list(file, new_keys)
        _check_places(kind, options, listing)
        copy.replace(out)
        (finished / listing.name).replace(listing)

    for note in changes.notes:
        print(note)
    print(f"Relabeled {len(changes.relabeled):,} and dropped {len(changes.dropped):,} sample(s).")
    print(f"Wrote {options.out}, and the list of changes to {listing.name} beside it.")


def _check_places(kind: str, options: Namespace, listing: Path) -> None:
    path, out = options.path, options.out
    if kind == "arrays":
        raise ValueError(
            f"apply copies tables and folders. For {path}, take labels and keep from "
            "Result.load('result.npz') of a scan with --review."
        )
    check_outside(out, [path])
    if kind == "table" and FORMATS.get(out.suffix.lower()) is not FORMATS[path.suffix.lower()]:
        raise ValueError(f"--out {out} must be a file of the same format, such as *{path.suffix}.")
    is_free = kind == "folder" and out.is_dir() and not any(out.iterdir())
    for taken in filter(os.path.lexists, [listing] if is_free else [out, listing]):
        raise ValueError(f"{taken} exists, and apply overwrites nothing. Choose another --out.")


def _copy_table(options: Namespace, reviews: dict[str, Review], copy: Path) -> Changes:
    table = read_table(options)
    labels = read_targets(table.file.labels(options.task), options.task)
    changes = Changes.of(labels, table.keys, reviews)
    rows, codes = np.array(list(changes.relabeled), np.int64), labels.codes.copy()
    codes[rows] = list(changes.relabeled.values())
    # A new class is written as the file itself writes that class.
    lenders = changes.labels.rows_with(codes)[rows]
    lent, new = lenders != NO_ROW, rows[lenders == NO_ROW]
    label_rows = dict(zip(rows[lent].tolist(), lenders[lent].tolist(), strict=True))
    values = [np.asarray(value).tolist() for value in changes.labels.decode(codes)[new]]
    with replacing(copy) as file:
        table.file.write(
            file, label_rows, changes.dropped, dict(zip(new.tolist(), values, strict=True))
        )
    shutil.copymode(options.path, copy)
    return changes


def _copy_folder(images: ClassFolders, changes: Changes, copy: Path) -> dict[int, str]:
    """Links become plain files. Returns the new paths of the relabeled samples."""
    changed = {images.paths[row] for row in changes.codes}
    targets = {path: path for path in images.files if path not in changed}
    taken, new_paths = {path.casefold() for path in targets}, {}
    for row, code in sorted(changes.relabeled.items()):
        stem, suffix = os.path.splitext(images.moved(row, changes.labels.names[code]))
        names = (f"{stem}{mark}{suffix}" for mark in chain([""], map(" ({})".format, count(2))))
        path = next(name for name in names if name.casefold() not in taken)
        targets[images.paths[row]] = new_paths[row] = path
        taken.add(path.casefold())
    copy.mkdir()
    for source, target in progress(targets.items(), "Copying", len(targets)):
        if not os.path.isfile(images.root / source):
            print(f"Did not copy {source!r}: not a regular file", file=sys.stderr)
            continue
        (copy / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(images.root / source, copy / target)
    return new_paths
