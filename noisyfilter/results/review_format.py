"""A person's verdicts on samples, as the report page saves them."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from noisyfilter.data.keys import NO_FINGERPRINT, ROW, Keys
from noisyfilter.data.targets import Name
from noisyfilter.runtime.storage import check_format

FORMAT, VERSION = "noisyfilter-review", 2
# The reason for a drop that says nothing about the label: a copy, a leak or an outlier.
UNWANTED = "unwanted"


class Ruling(NamedTuple):
    """``label`` is the target that a person chose, by name, or None to drop the sample.

    ``copies`` is how many samples had this fingerprint at the time.
    """

    key: str
    given: Name
    label: Name | None
    fingerprint: int = NO_FINGERPRINT
    copies: int = 1
    unwanted: bool = False

    @classmethod
    def on(cls, keys: Keys, row: int, given: Name, label: Name | None) -> Ruling:
        return cls(keys[row], given, label, int(keys.fingerprints[row]), int(keys.copies[row]))

    @classmethod
    def read(cls, entry: dict[str, Any]) -> Ruling:
        given, verdict = _name(entry["given"]), str(entry["verdict"]).strip().lower()
        if verdict not in ("keep", "relabel", "drop"):
            raise ValueError(f"verdict must be 'keep', 'relabel' or 'drop', got {verdict!r}")
        label = _name(entry["label"]) if verdict == "relabel" else given
        if entry["key"] is None or (verdict == "relabel" and entry["label"] is None):
            raise ValueError(f"the key or the label is null in {entry}")
        fingerprint = int(np.uint64(int(entry.get("fingerprint") or "0", 16)))
        ruling = cls(
            str(entry["key"]).strip(), given, label, fingerprint, int(entry.get("copies", 1))
        )
        if verdict == "drop":
            return ruling._replace(label=None, unwanted=entry.get("reason") == UNWANTED)
        return ruling

    @property
    def names(self) -> tuple[Name, ...]:
        return (self.given,) if self.label is None else (self.given, self.label)

    def entry(self) -> dict[str, Any]:
        verdict = {None: "drop", self.given: "keep"}.get(self.label, "relabel")
        optional = {
            "reason": self.unwanted and UNWANTED,
            "fingerprint": self.fingerprint and f"{self.fingerprint:x}",
            "copies": self.copies > 1 and self.copies,
        }
        entry: dict[str, Any] = {"key": self.key, "given": self.given, "verdict": verdict}
        entry |= {"label": self.label} if verdict == "relabel" else {}
        return entry | {name: value for name, value in optional.items() if value}


@dataclass(frozen=True)
class Review:
    """``keyed_by``, ``content`` and ``samples`` describe the data that was reviewed, as ``Keys``
    does. ``class_ids`` tells that labels are written as they are, even where classes have names.
    """

    source: str = ""
    rulings: tuple[Ruling, ...] = ()
    keyed_by: str | None = None
    content: str = ""
    samples: int | None = None
    class_ids: bool = False

    @classmethod
    def of(cls, keys: Keys, rulings: list[Ruling], source: str = "") -> Review:
        return cls(source, tuple(rulings), keys.kind, keys.content, keys.size)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Review:
        if not (content := Path(path).read_bytes()).strip():
            raise ValueError(
                f"{path} is empty, so it is not a whole review file. Download the verdicts again, "
                "or delete it to go on without them."
            )
        try:
            document = json.loads(content)
        except ValueError as error:
            raise ValueError(f"{path} is not a whole review file: {error}") from None
        check_format(document, FORMAT, VERSION, str(path))
        try:
            review = _migrated(document) if document["version"] == 1 else _read(document)
        except KeyError as error:
            raise ValueError(f"{path} has a missing or wrong entry: it lacks {error}.") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{path} has a missing or wrong entry: {error}") from None
        return replace(review, source=str(path))

    def document(self) -> dict[str, Any]:
        about = {"keyed_by": self.keyed_by, "content": self.content, "samples": self.samples}
        verdicts = [ruling.entry() for ruling in self.rulings]
        return {"format": FORMAT, "version": VERSION, **about, "verdicts": verdicts}


def _name(written: Any) -> Name:
    return tuple(map(str, written)) if isinstance(written, list) else str(written)


def _read(document: dict[str, Any]) -> Review:
    rulings, samples = tuple(map(Ruling.read, document["verdicts"])), document.get("samples")
    samples = None if samples is None else int(samples)
    return Review("", rulings, document.get("keyed_by"), document.get("content") or "", samples)


def _migrated(document: dict[str, Any]) -> Review:
    """Version 1 knew only rows, and no names for class ids."""
    verdicts = [{**entry, "key": int(entry["row"])} for entry in document["verdicts"]]
    review = _read({"verdicts": verdicts, "keyed_by": ROW, "samples": document["samples"]})
    return replace(review, class_ids=True)
