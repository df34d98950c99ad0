"""The files of a report folder. One is replaced only if it still is as a scan left it."""

from pathlib import Path

from noisyfilter.results.result import Result
from noisyfilter.runtime.storage import digest, replacing, staging

OUTPUTS = PAGE, TABLE, SAVED = "report.html", "labels.csv", "result.npz"
# The SHA-256 digests of the files that scans wrote here, one a line.
RECEIPT = ".noisyfilter-outputs"


def check_replaceable(folder: Path) -> list[str]:
    """The digests of our earlier outputs, if the folder has no other file by their names."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out {folder} is a file, and must be a folder.")
    ours = (folder / RECEIPT).read_text("latin-1").split() if (folder / RECEIPT).exists() else []
    found = {name: _digest(folder / name) for name in OUTPUTS if (folder / name).exists()}
    if foreign := [name for name, mark in found.items() if mark not in ours]:
        raise ValueError(
            f"{folder} holds {' and '.join(foreign)}, which no scan is known to have written, or "
            "which changed since. Nothing was overwritten: move that away, or choose another --out."
        )
    return list(found.values())


def write_report(result: Result, folder: Path) -> None:
    with staging(folder) as finished:
        result.to_html(finished / PAGE)
        result.to_csv(finished / TABLE)
        result.save(finished / SAVED)
        # With the old digests too, so that a crash between two moves leaves no file unknown.
        marks = [*check_replaceable(folder), *(_digest(finished / name) for name in OUTPUTS)]
        with replacing(folder / RECEIPT) as receipt:
            receipt.write("\n".join(marks).encode())
        for name in OUTPUTS:
            (finished / name).replace(folder / name)


def _digest(path: Path) -> str:
    return digest(path.read_bytes())
