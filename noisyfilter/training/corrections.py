"""Corrected tags and numbers, which no other sample may have to lend."""

import json
import os
import tempfile
import weakref
from contextlib import suppress
from typing import Any

import torch

MAX_PATH_BYTES = 4096


class Corrections:
    """Lines of JSON that only grow, so that a place stays valid while the next are written.

    Shared memory cannot grow once persistent workers hold it. They find new lines in a private
    temporary file, whose path is what they share.
    """

    def __init__(self) -> None:
        self._path = torch.zeros(MAX_PATH_BYTES, dtype=torch.uint8, device="cpu").share_memory_()
        self._lines = b""
        self._places: dict[str, int] = {}

    def add(self, edits: list[dict[str, Any]]) -> list[int]:
        lines = [json.dumps(edit) + "\n" for edit in edits]
        if new := [line for line in dict.fromkeys(lines) if line not in self._places]:
            written = len(self._lines) if self._places else self._open()
            end = len(self._lines)
            for line in new:
                self._places[line], end = end, end + len(line)
            self._lines += "".join(new).encode("ascii")
            with open(self._file, "ab") as file:
                file.write(self._lines[written:])
        return [self._places[line] for line in lines]

    def __getitem__(self, place: int) -> dict[str, Any]:
        if place >= len(self._lines):
            with open(self._file, "rb") as file:
                content = file.read()
            self._lines = content[: content.rindex(b"\n") + 1]
        return json.loads(self._lines[place : self._lines.index(b"\n", place)])

    def __getstate__(self) -> dict[str, Any]:
        """A copy that writes gets a file of its own."""
        return {**vars(self), "_places": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._path.share_memory_()

    @property
    def _file(self) -> bytes:
        return self._path.numpy().tobytes().rstrip(b"\0")

    def _open(self) -> int:
        """Begin an empty file, and return its size."""
        descriptor, path = tempfile.mkstemp(".jsonl", "noisyfilter-")
        os.close(descriptor)
        weakref.finalize(self, _remove, path, os.getpid())
        self._path.numpy()[:] = list(os.fsencode(path).ljust(MAX_PATH_BYTES, b"\0"))
        return 0


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # Not in a forked worker.
        with suppress(OSError):
            os.remove(path)
