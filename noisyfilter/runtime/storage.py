"""Versioned formats, and writes that leave either the old file or the new one."""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np


def read_arrays(file: IO[bytes], complaint: str) -> dict[str, np.ndarray]:
    """All of an .npz file, without pickle."""
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            return dict(stored)
    except MemoryError:
        raise
    except Exception as error:  # Damage surfaces in zipfile, zlib and NumPy, as many kinds.
        raise ValueError(f"{complaint}: {error}") from None


def check_format(header: object, name: str, version: int, source: str) -> None:
    if not isinstance(header, Mapping) or header.get("format") != name:
        raise ValueError(f"{source} is not in the {name} format.")
    if not isinstance(header.get("version"), int | float):
        raise ValueError(f"{source} needs a number as its version, got {header.get('version')!r}.")
    if header.get("version") not in range(1, version + 1):
        raise ValueError(
            f"{source} has format version {header.get('version')!r}, and this noisyfilter reads "
            f"up to version {version}. Upgrade noisyfilter to open a newer one."
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder in ``folder``, to finish files in before they are moved into place."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder) as name:
        yield Path(name)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
