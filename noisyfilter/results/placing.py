"""Finding the sample that each verdict is about. In doubt, a verdict is applied to none."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisyfilter.data.keys import NO_FINGERPRINT, PATH, ROW, Keys
from noisyfilter.data.targets import UNLABELED, Targets
from noisyfilter.data.targets.classes import folded
from noisyfilter.results.review_format import Review, Ruling

# Whether a row's label is the one that was reviewed, or has since been corrected as asked.
type Fits = Callable[[Ruling, int], bool]


class Placement(NamedTuple):
    """Rows, each with its code or ``UNLABELED`` to drop it; and the verdicts that fit no row.

    ``given`` is the code that each row had when it was reviewed, and ``labels`` knows them all.
    """

    labels: Targets
    rows: np.ndarray
    codes: np.ndarray
    unwanted: np.ndarray
    given: np.ndarray
    unplaced: tuple[Ruling, ...] = ()

    def among(self, rows: np.ndarray) -> Placement:
        wanted = np.isin(self.rows, rows)
        rows, codes, unwanted, given = (column[wanted] for column in self[1:5])
        return Placement(self.labels, rows, codes, unwanted, given)


def place(review: Review, labels: Targets, keys: Keys) -> Placement:
    if not review.rulings:
        none = np.empty(0, np.int64)
        return Placement(labels, none, none, none > 0, none)
    class_names = None if review.class_ids else keys.class_names
    names = labels.display_names(class_names)
    wanted = list(dict.fromkeys(name for ruling in review.rulings for name in ruling.names))
    labels, codes = labels.named(wanted, class_names)
    code_of = dict(zip(wanted, codes, strict=True))

    def fits(ruling: Ruling, row: int) -> bool:
        code = labels.codes[row]
        return any(
            code_of[name] == code or folded(name) == folded(labels.name(code, names))
            for name in ruling.names
        )

    chosen, unplaced = {}, []
    found = _rows(review, keys, fits, set(names))
    for ruling, row in zip(review.rulings, found, strict=True):
        if row is None or not (ruling.label is None or fits(ruling, row)):
            unplaced.append(ruling)
            continue
        now = int(labels.codes[row])
        if ruling.label is None:
            chosen[row] = UNLABELED, int(ruling.unwanted), now
        elif ruling.label == ruling.given and now != UNLABELED:
            chosen[row] = now, 0, now
        elif (code := code_of[ruling.label]) is not None:
            given = code_of[ruling.given] if code == now else None
            chosen[row] = code, 0, now if given is None else given
        else:
            raise ValueError(
                f"{review.source} gives sample {ruling.key} {labels.unknown} {ruling.label!r}."
            )
    ruled, unwanted, before = np.array(list(chosen.values()), np.int64).reshape(-1, 3).T
    rows = np.array(list(chosen), np.int64)
    return Placement(labels, rows, ruled, unwanted > 0, before, tuple(unplaced))


def unplaced_note(review: Review, placement: Placement) -> list[str]:
    if not (unplaced := placement.unplaced):
        return []
    listed = ", ".join(repr(ruling.key) for ruling in unplaced[:5]) + " and more" * (
        len(unplaced) > 5
    )
    return [
        f"{len(unplaced):,} verdict(s) in {review.source} were not applied, because the sample is "
        f"gone or has changed: {listed}."
    ]


def _rows(review: Review, keys: Keys, fits: Fits, names: set[str]) -> list[int | None]:
    kind = review.keyed_by or keys.kind
    has_ids = kind == keys.kind and kind not in (ROW, PATH)
    comparable = bool(review.content) and review.content == keys.content and not has_ids
    marked = [comparable and ruling.fingerprint != NO_FINGERPRINT for ruling in review.rulings]
    plain = [ruling for ruling, mark in zip(review.rulings, marked, strict=True) if not mark]
    others = [ruling for ruling, mark in zip(review.rulings, marked, strict=True) if mark]
    if not plain:
        rows: list[int | None] = []
    elif kind == ROW:
        rows = _by_row(review, plain, Keys(keys.size), fits)
    elif keys.kind == ROW:
        raise ValueError(
            f"{review.source} names its samples by {kind}, and this data has no such keys. Give "
            "them with ids=, or for a file, with --id."
        )
    else:
        rows = _by_name(plain, keys, names) if keys.kind == PATH else _by_id(plain, keys)
    sources = iter(rows), iter(_by_content(others, keys, fits) if others else ())
    return [next(sources[mark]) for mark in marked]


def _by_id(rulings: list[Ruling], keys: Keys) -> list[int | None]:
    return [keys.row_of(ruling.key) for ruling in rulings]


def _by_row(review: Review, rulings: list[Ruling], keys: Keys, fits: Fits) -> list[int | None]:
    """One row that has moved casts doubt on all the others."""
    advice = "Verdicts survive such changes if the samples have ids: ids=, or for a file, --id."
    if review.samples not in (None, keys.size):
        raise ValueError(
            f"{review.source} reviews another dataset: it has {review.samples} samples, and this "
            f"one has {keys.size}. {advice}"
        )
    rows = _by_id(rulings, keys)
    for ruling, row in zip(rulings, rows, strict=True):
        if not ruling.key.isdecimal():
            raise ValueError(
                f"{review.source} names the sample {ruling.key!r}, and this data has only row "
                "numbers. Give its keys with ids=, or for a file, with --id."
            )
        if row is not None and not fits(ruling, row):
            raise ValueError(
                f"{review.source} reviews another dataset, or another order of this one: "
                f"row {row} is not labelled {ruling.given!r} here. {advice}"
            )
    return rows


def _by_name(rulings: list[Ruling], keys: Keys, classes: set[str]) -> list[int | None]:
    """A file is followed to another class folder, if no name occurs in two of them."""

    def classless(path: str) -> str:
        return "/".join(part for part in path.split("/") if part not in classes)

    paths = [ruling.key.replace("\\", "/") for ruling in rulings]
    moved = {classless(keys[row]): row for row in range(keys.size)}
    moved = moved if len(moved) == keys.size else {}
    rows = (keys.row_of(path) for path in paths)
    return [moved.get(classless(p)) if r is None else r for p, r in zip(paths, rows, strict=True)]


def _by_content(rulings: list[Ruling], keys: Keys, fits: Fits) -> list[int | None]:
    """Of several copies, one may have been removed. Then only a path tells which are left."""
    assert keys.fingerprint is not None
    rows = _by_id(rulings, keys)
    known = np.array([row for row in rows if row is not None], np.int64)
    now = iter(keys.fingerprint(known).tolist())
    for index, (ruling, row) in enumerate(zip(rulings, rows, strict=True)):
        if row is None:
            continue
        unchanged = next(now) == ruling.fingerprint
        if unchanged and keys.kind == ROW:
            unchanged = keys.copies[row] >= ruling.copies and fits(ruling._replace(label=None), row)
        rows[index] = row if unchanged else None
    if None not in rows:
        return rows

    wanted = np.array([ruling.fingerprint for ruling in rulings], np.uint64)
    free, taken = defaultdict(list), set(rows)
    for row in np.flatnonzero(np.isin(keys.fingerprints, wanted)).tolist():
        if row not in taken:
            free[int(keys.fingerprints[row])].append(row)
    for index, ruling in enumerate(rulings):
        copies = free[ruling.fingerprint]
        if rows[index] is not None or not copies or keys.copies[copies[0]] < ruling.copies:
            continue
        fitting = [row for row in copies if ruling.copies == len(copies) == 1 or fits(ruling, row)]
        if fitting:
            rows[index] = row = max(fitting, key=lambda row: _likeness(ruling, keys, row, fits))
            copies.remove(row)
    return rows


def _likeness(ruling: Ruling, keys: Keys, row: int, fits: Fits) -> tuple[int, bool]:
    shared = set(ruling.key.split("/")) & set(keys[row].split("/"))
    return len(shared) * (keys.kind == PATH), fits(ruling._replace(label=None), row)
