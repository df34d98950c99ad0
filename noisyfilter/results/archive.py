"""The stored form of findings: NumPy arrays and a JSON header in a zip file, without pickle."""

import json
from typing import IO, Any

import numpy as np
import scipy.sparse

from noisyfilter.data.keys import Keys
from noisyfilter.data.targets import FORMS
from noisyfilter.data.targets.arrays import objects
from noisyfilter.results.findings import COLUMNS, Findings, Splits, Surroundings
from noisyfilter.results.review_format import Ruling
from noisyfilter.runtime.storage import check_format, read_arrays

FORMAT, VERSION = "noisyfilter-result", 3
# These may hold Python objects, and then go into the header.
OBJECT_ARRAYS = ("given", "tags")


def write_findings(file: IO[bytes], findings: Findings, extras: dict[str, Any]) -> None:
    """``extras`` are plain values to keep beside the findings.

    Without them it is a checkpoint, which is not worth reading every file for a fingerprint.
    """
    labels, keys, splits = findings.labels, findings.keys, findings.splits
    header = {
        "format": FORMAT,
        "version": VERSION,
        "targets": next(name for name, form in FORMS.items() if type(labels) is form),
        "calibrated": findings.calibrated,
        "interval": findings.interval,
        "about": findings.about,
        "notes": findings.notes,
        "keys": {
            "kind": keys.kind,
            "names": keys.names and list(keys.names),
            "content": keys.content if extras else "",
            "class_names": keys.class_names and list(keys.class_names),
        },
        "splits": splits and splits.names,
        "corrected": list(findings.corrected.items()),
        "carried": [ruling.entry() for ruling in findings.carried],
        "extras": extras,
    }
    arrays: dict[str, Any] = {name: getattr(findings, name) for name in COLUMNS}
    arrays |= labels.stored() | findings.surroundings._asdict()
    arrays["unwanted"] = findings.unwanted
    if splits:
        arrays |= {"split": splits.codes, "leak_of": splits.leak_of}
    if keys.content and extras:
        arrays["fingerprints"] = keys.fingerprints
    if findings.blame is not None:
        blame = findings.blame
        arrays |= {"blame": blame.data, "blamed": blame.indices, "blame_starts": blame.indptr}
    for name in OBJECT_ARRAYS:
        if name in arrays and arrays[name].dtype == object:
            header[name], header[f"{name}_shape"] = (
                arrays[name].ravel().tolist(),
                arrays.pop(name).shape,
            )
    text = json.dumps(header, default=_plain_label).encode()
    np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)


def read_findings(file: IO[bytes], source: str) -> tuple[Findings, dict[str, Any]]:
    complaint = f"{source} is cut off, damaged or not a saved result"
    arrays = read_arrays(file, complaint)
    try:
        header = json.loads(arrays["header"].tobytes())
    except (KeyError, ValueError) as error:
        raise ValueError(f"{complaint}: {error}") from None
    check_format(header, FORMAT, VERSION, source)
    try:
        return _findings(header, arrays), header["extras"]
    except KeyError as error:
        raise ValueError(f"{complaint}: it has no entry {error}.") from None


def _findings(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Findings:
    for name in filter(header.__contains__, OBJECT_ARRAYS):
        arrays[name] = objects(header[name]).reshape(header.get(f"{name}_shape", -1))
    labels = FORMS[header["targets"] if header["version"] > 2 else "classes"].restored(arrays)
    columns: dict[str, Any] = {name: arrays[name] for name in COLUMNS}
    findings = Findings(
        labels,
        **columns,
        calibrated=header["calibrated"],
        interval=tuple(header["interval"]) if header.get("interval") else None,
        about=header["about"],
        notes=header["notes"],
        survey=Surroundings(*(arrays[name] for name in Surroundings._fields)),
    )
    if header["version"] == 1:
        names = header["extras"].get("classes")
        # Its paths may be a frame's index or lead nowhere, so the rows stay the keys.
        findings.given_keys = Keys(len(labels), class_names=names)
        return findings
    fingerprint = arrays["fingerprints"].take if header["keys"]["content"] else None
    findings.given_keys = Keys(len(labels), **header["keys"], fingerprint=fingerprint)
    findings.unwanted, findings.corrected = arrays["unwanted"], dict(header["corrected"])
    findings.carried = tuple(map(Ruling.read, header["carried"]))
    if "blame" in arrays:
        entries = arrays["blame"], arrays["blamed"], arrays["blame_starts"]
        findings.blame = scipy.sparse.csr_array(entries, (len(labels), len(labels.classes)))
    if header["splits"]:
        findings.splits = Splits(header["splits"], arrays["split"], arrays["leak_of"])
    return findings


def _plain_label(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_ | np.ndarray):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return str(value) if str(value == value) == "True" else None
