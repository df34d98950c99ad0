"""Scan, review, apply and scan again, through the command line; and memory on a large table.

    python benchmarks/audit.py DATA [adult banking folder million]

DATA holds files/adult.csv, files/banking77_train.csv and cifar10n_folder. The verdicts are
simulated from the labels that the files had before noise was added.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

NOISE, VERDICTS, LEAKS = 0.2, 300, 100


def run(*arguments: object) -> None:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "noisyfilter", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, peak = time.perf_counter() - started, usage.ru_maxrss / 2**20
    print(f"[{arguments[0]}: {seconds:.0f} s, {peak:.2f} GiB]", flush=True)


def scan(path: Path, out: Path, *options: object) -> pd.DataFrame:
    run("scan", path, "--out", out, *options)
    return pd.read_csv(out / "labels.csv", dtype={"key": str})


def write_review(path: Path, verdicts: list[dict[str, str]]) -> Path:
    path.write_text(
        json.dumps({"format": "noisyfilter-review", "version": 2, "verdicts": verdicts})
    )
    return path


def table(source: Path, label: str, work: Path) -> None:
    frame, rng = pd.read_csv(source, dtype=str, keep_default_na=False), np.random.default_rng(0)
    truth, (codes, classes) = frame[label].copy(), pd.factorize(frame[label])
    rows = rng.choice(len(frame), round(NOISE * len(frame)), replace=False)
    codes[rows] = (codes[rows] + rng.integers(1, len(classes), len(rows))) % len(classes)
    frame[label] = classes[codes]
    frame.to_csv(noisy := work / "noisy.csv", index=False)

    found, wrong = scan(noisy, work / "first", "--label", label), frame[label] != truth
    print(f"F1 {2 * (found.flagged & wrong).sum() / (found.flagged.sum() + wrong.sum()):.3f}")
    verdicts = [
        {"key": top.key, "given": top.given, "verdict": "relabel", "label": truth[top.row]}
        for top in found.nlargest(VERDICTS, "score").itertuples()
    ]
    review = "--review", write_review(work / "review.json", verdicts), "--label", label
    sure = "--sure", work / "first/result.npz"
    for name, options in (("reviewed.csv", ()), ("sure.csv", sure)):
        run("apply", noisy, "--out", work / name, *review, *options)
        fixed = pd.read_csv(work / name, dtype=str, keep_default_na=False)
        assert fixed.drop(columns=label).equals(frame.drop(columns=label))
        print(f"Wrong labels: {wrong.sum()} before, {(fixed[label] != truth).sum()} in {name}")
    scan(work / "reviewed.csv", work / "second", *review)


def folder(source: Path, work: Path) -> None:
    """Every fifth file goes to the test split, and some training files leak into it as JPEG."""
    root, files = work / "photos", sorted(source.glob("*/*"))
    for place, file in enumerate(files):
        target = root / ("train" if place % 5 else "test") / file.parent.name
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    for place, file in enumerate(files[1 :: len(files) // LEAKS]):
        name = f"leak-{file.stem}.{'jpg' if place % 2 else 'png'}"
        Image.open(file).save(root / "test" / file.parent.name / name, quality=90)

    found = scan(root, work / "first")
    planted = found[found.key.str.contains("leak-")]
    print("Planted leaks found:", planted.groupby(planted.key.str[-3:]).leaked.mean().to_dict())
    verdicts = [
        {"key": leak.key, "given": leak.given, "verdict": "drop", "reason": "unwanted"}
        for leak in found[found.leaked & (found.split == "train")].itertuples()
    ]
    verdicts += [
        {"key": top.key, "given": top.given, "verdict": "relabel", "label": top.suggested}
        for top in found[found.flagged & ~found.leaked].nlargest(VERDICTS, "score").itertuples()
    ]
    review = "--review", write_review(work / "review.json", verdicts)
    run("apply", root, "--out", work / "fixed", *review)
    scan(work / "fixed", work / "second", *review)


def million(work: Path, size: int = 1_000_000) -> None:
    """An id, 20 numbers with empty cells, 7 categories, a text, and 5 classes with 10% noise."""
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=size)
    numbers = (rng.normal(size=(size, 20)) + 4 * np.eye(5, 20)[truth]).round(4)
    frame = pd.DataFrame(np.where(rng.random(numbers.shape) < 0.01, np.nan, numbers))
    for place in range(7):
        frame[f"kind{place}"] = rng.choice([f"level {name}" for name in "abcdef"], size)
    words = rng.integers(300, size=(size, 5)).tolist()
    frame["note"] = [" ".join(f"word{word}" for word in line) for line in words]
    wrong = rng.random(size) < 0.1
    frame["id"], frame["label"] = np.arange(size), (truth + wrong * rng.integers(1, 5, size)) % 5
    frame.to_csv(work / "large.csv", index=False)
    del frame, words
    found = scan(work / "large.csv", work / "report", "--label", "label", "--id", "id")
    print(f"F1 {2 * (found.flagged & wrong).sum() / (found.flagged.sum() + wrong.sum()):.3f}")
    print(f"Page: {(work / 'report/report.html').stat().st_size / 2**20:.0f} MiB")


if __name__ == "__main__":
    data = Path(sys.argv[1])
    runs = {
        "adult": lambda work: table(data / "files/adult.csv", "income", work),
        "banking": lambda work: table(data / "files/banking77_train.csv", "category", work),
        "folder": lambda work: folder(data / "cifar10n_folder", work),
        "million": million,
    }
    for name in sys.argv[2:] or runs:
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory() as work:
            runs[name](Path(work))
