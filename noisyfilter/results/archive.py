"""The stored form of findings: NumPy arrays and a JSON header in a zip file, without pickle."""

import json
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from noisyfilter.data.targets import Classes
from noisyfilter.results.findings import COLUMNS, Findings, Surroundings
from noisyfilter.runtime.storage import check_format

FORMAT, VERSION = "noisyfilter-result", 1


def write_findings(file: IO[bytes], findings: Findings, extras: dict[str, Any]) -> None:
    """``extras`` are plain values to keep beside the findings."""
    labels = findings.labels
    header = {
        "format": FORMAT,
        "version": VERSION,
        "calibrated": findings.calibrated,
        "interval": findings.interval,
        "about": findings.about,
        "notes": findings.notes,
        "extras": extras,
    }
    arrays: dict[str, Any] = {name: getattr(findings, name) for name in COLUMNS}
    arrays |= {"codes": labels.codes, **findings.surroundings._asdict()}
    if labels.given.dtype == object:
        header["given"] = labels.given.tolist()
    else:
        arrays["given"] = labels.given
    text = json.dumps(header, default=_plain_label).encode()
    np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)


def read_findings(file: IO[bytes], source: str) -> tuple[Findings, dict[str, Any]]:
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            arrays = dict(stored)
        header = json.loads(arrays["header"].tobytes())
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{source} is cut off, damaged or not a saved result: {error}") from None
    check_format(header, FORMAT, VERSION, source)
    given = np.array(header["given"], object) if "given" in header else arrays["given"]
    findings = Findings(
        Classes(given, arrays["codes"]),
        **{name: arrays[name] for name in COLUMNS},
        calibrated=header["calibrated"],
        interval=tuple(header["interval"]) if header.get("interval") else None,
        about=header["about"],
        notes=header["notes"],
        survey=Surroundings(*(arrays[name] for name in Surroundings._fields)),
    )
    return findings, header["extras"]


def _plain_label(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return str(value) if str(value == value) == "True" else None
