"""Scan, review, apply and scan again."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import noisyfilter as nf
from helpers import blobs
from noisyfilter.cli import main
from noisyfilter.data.folder import ClassFolders
from noisyfilter.results.review import Review
from noisyfilter.results.review_format import Ruling

NAMES = np.array(["cat", "dog", "owl"])
DATA = blobs(sizes=(30, 30, 30))
WRONG, RIGHT = np.flatnonzero(DATA.wrong), np.flatnonzero(~DATA.wrong)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    return main(command.split())


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def review(choices, plain=False):
    """From keys to labels, or None to drop. As the page writes it, or the bare minimum."""
    findings = nf.Result.load("report/result.npz")._findings
    keys, rows = findings.keys, {key: findings.keys.row_of(key) for key in choices}
    rulings = [
        Ruling.on(keys, row, findings.labels.names[findings.labels.codes[row]], choices[key])
        for key, row in rows.items()
    ]
    written = (
        Review("", tuple(Ruling(*r[:3]) for r in rulings)) if plain else Review.of(keys, rulings)
    )
    with open("review.json", "w") as file:
        json.dump(written.document(), file)


def pets():
    frame = pd.DataFrame(DATA.x.astype(float).round(2)).add_prefix("x")
    return frame.assign(id=[f"{row:03}" for row in range(90)], kind=NAMES[DATA.given])


FORMATS = {
    "csv": (lambda frame, path: frame.to_csv(path, index=False), pd.read_csv),
    "jsonl": (
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        lambda path, dtype: pd.read_json(path, lines=True, dtype=dtype, precise_float=True),
    ),
    "parquet": (pd.DataFrame.to_parquet, lambda path, dtype: pd.read_parquet(path)),
}


@pytest.mark.parametrize(
    ("suffix", "options"), [("csv", ""), ("csv", "--id ID"), ("jsonl", ""), ("parquet", "--id id")]
)
def test_a_table_from_its_file_to_a_corrected_copy(suffix, options, tmp_path, capsys):
    (write, read), frame = FORMATS[suffix], pets()
    write(frame, name := f"pets.{suffix}")
    reading = f"--label kind {options}"
    assert run(f"scan {name} --out report {reading}") == 0
    table = pd.read_csv("report/labels.csv", dtype={"key": str})
    np.testing.assert_array_equal(table["flagged"], DATA.wrong)
    fixed, kept, dropped = table["key"][WRONG[:3]]
    review({fixed: NAMES[DATA.truth[WRONG[0]]], kept: frame.kind[WRONG[1]], dropped: None})

    write(frame[::-1].reset_index(drop=True), name)  # Sorted since.
    before, reading = (tmp_path / name).read_bytes(), f"{reading} --review review.json"
    frame.loc[WRONG[0], "kind"] = NAMES[DATA.truth[WRONG[0]]]
    for out, more in (("fixed", ""), ("sure", "--sure report/result.npz")):
        assert run(f"apply {name} --out {out}.{suffix} {reading} {more}") == 0
        copy = read(f"{out}.{suffix}", dtype={"id": str})
        assert copy.values.tolist() == frame.drop(WRONG[2])[::-1].values.tolist()
        frame.loc[WRONG[3:], "kind"] = NAMES[DATA.truth[WRONG[3:]]]
    assert (tmp_path / name).read_bytes() == before
    changes = pd.read_csv("sure.changes.csv").groupby(["by", "change"]).size().to_dict()
    assert changes == {
        ("filter", "relabeled"): 6,
        ("review", "dropped"): 1,
        ("review", "relabeled"): 1,
    }

    capsys.readouterr()
    assert run(f"scan sure.{suffix} --out report {reading}") == 0
    printed = capsys.readouterr().out
    assert "0 of 89 labels still look wrong, after 2 verdict(s)" in printed
    assert "1 verdict(s) in review.json were not applied" in printed


def draw(path, truth, seed):
    pixels = np.random.default_rng(seed).integers(0, 80, (12, 12), np.uint8)
    pixels[4 * truth : 4 * truth + 4] += 170
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def photos(root, name=lambda row: f"{NAMES[DATA.given[row]]}/{row}.png"):
    for row, truth in enumerate(DATA.truth):
        draw(root / name(row), truth, row)
    return [name(row) for row in range(90)]


def test_a_folder_of_splits_from_its_files_to_a_corrected_copy(tmp_path, capsys):
    root = tmp_path / "photos"
    keys = photos(root, lambda r: f"{'train' if r % 3 else 'test'}/{NAMES[DATA.given[r]]}/{r}.png")
    leak = next(keys[row] for row in RIGHT if row % 3)
    shutil.copy(root / leak, root / (twin := leak.replace("train", "test")))
    moved, label = keys[WRONG[0]], NAMES[DATA.truth[WRONG[0]]]
    target = moved.replace(NAMES[DATA.given[WRONG[0]]], label)
    draw(root / target, DATA.truth[WRONG[0]], 999)  # Its name is taken in the right folder.
    (root / "LICENSE").write_text("mine")
    before = contents(root)

    assert run("scan photos --out report") == 0
    table = pd.read_csv("report/labels.csv")
    assert set(table["given"]) == set(NAMES)
    assert set(table.query("leaked")["key"]) == {leak, twin}
    assert set(table.query("flagged")["key"]) == {keys[row] for row in WRONG}
    assert f"Split 'test': {(WRONG % 3 == 0).sum()} of" in capsys.readouterr().out

    review({moved: label, leak: None})
    assert run("apply photos --review review.json --out fixed") == 0
    assert contents(root) == before
    before[renamed := target.replace(".png", " (2).png")] = before.pop(moved)
    del before[leak]
    assert contents(tmp_path / "fixed") == before
    assert renamed in pd.read_csv("fixed.changes.csv")["new_key"].tolist()

    assert run("scan fixed --review review.json --out report") == 0
    result = nf.Result.load("report/result.npz")
    assert result.keep.all()  # The dropped file's twin stays.
    assert not result.leaked.any()
    assert result.to_pandas()["key"][result._findings.reviewed].tolist() == [renamed]


@pytest.mark.parametrize("plain", [False, True])
def test_verdicts_follow_moved_files_into_a_scan_and_a_training_loop(plain, tmp_path):
    keys = photos(root := tmp_path / "photos")
    assert run("scan photos --out report") == 0
    targets = [f"{NAMES[DATA.truth[row]]}/{row}.png" for row in WRONG]
    choices = {keys[row]: NAMES[DATA.truth[row]] for row in WRONG}
    review(choices | {keys[RIGHT[0]]: None}, plain)
    for key, target in zip(choices, targets, strict=True):
        (root / key).rename(root / target)

    assert run("scan photos --out report --review review.json") == 0
    loader = DataLoader(nf.FilteredDataset(ImageFolder(root)))
    cleaner = nf.NoiseFilter(loader, review="review.json")
    cleaner.step(0)
    for result in (nf.Result.load("report/result.npz"), cleaner.result):
        table = result.to_pandas()
        assert set(table["key"][result._findings.reviewed]) == {*targets, keys[RIGHT[0]]}
        assert table.query("flagged")["key"].tolist() == [keys[RIGHT[0]]]


def test_a_verdict_does_not_pass_to_another_file_under_the_same_name(tmp_path):
    keys = photos(root := tmp_path / "photos")
    assert run("scan photos --out report") == 0
    review({keys[0]: None})
    draw(root / keys[0], DATA.truth[0], 999)
    assert run("apply photos --review review.json --out fixed") == 0
    assert contents(tmp_path / "fixed") == contents(root)
    assert pd.read_csv("fixed.changes.csv")["change"].tolist() == ["not applied"]


def test_links_are_followed_and_loops_are_not(tmp_path):
    for path in ("photos/train/1.png", "photos/bus/2.png", "elsewhere/3.png"):
        draw(tmp_path / path, 0, 0)
    (tmp_path / "photos/bus/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "photos/bus")
    (tmp_path / "photos/bus/up").symlink_to(tmp_path)
    (tmp_path / "photos/bus/self").symlink_to("self")
    images = ClassFolders(tmp_path / "photos")
    assert images.paths == ["bus/2.png", "bus/more/3.png", "train/1.png"]
    assert images.splits is None
    assert run("scan photos --out elsewhere/report") == 1


def test_only_our_own_output_is_ever_replaced(tmp_path, capsys):
    pets().to_csv("pets.csv")
    assert (
        run("scan pets.csv --label kind --out .") == run("scan pets.csv --label kind --out .") == 0
    )
    with open("labels.csv", "a") as file:
        file.write("my notes")
    before = contents(tmp_path)
    assert run("scan pets.csv --label kind --out .") == 1
    assert "holds labels.csv" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_an_interrupted_apply_leaves_nothing(tmp_path, monkeypatch):
    keys = photos(tmp_path / "photos")
    assert run("scan photos --out report") == 0
    review({keys[0]: None})
    before, copy = contents(tmp_path), shutil.copy2

    def interrupted(source, target):
        assert not (tmp_path / "fixed").exists()  # So a killed process leaves no half copy either.
        if "dog" in source.parts:
            raise KeyboardInterrupt
        copy(source, target)

    monkeypatch.setattr(shutil, "copy2", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run("apply photos --review review.json --out fixed")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("scan pets.csv --out out", "--label"),
        ("scan pets.csv --out out --label kind --id x9", "--id: no column is named 'x9'"),
        ("scan pets.csv --out out --label x0 --task multiclass", "regression"),
        ("scan damaged.npz --out out", "damaged.npz is cut off, damaged"),
        ("apply pets.csv --label kind --out fixed.csv", "--review, --sure or both"),
        ("apply pets.csv --label kind --out pets.csv --review r.json", "into the input"),
        ("apply pets.csv --label kind --out mine.csv --review r.json", "overwrites nothing"),
        ("apply pets.csv --label kind --out fixed.parquet --review r.json", "same format"),
    ],
)
def test_errors_name_the_cause_and_write_nothing(command, cause, tmp_path, capsys):
    for name in ("pets.csv", "mine.csv"):
        pets().to_csv(name, index=False)
    np.savez_compressed(path := tmp_path / "damaged.npz", x=DATA.x, y=DATA.given)
    path.write_bytes(path.read_bytes()[:70] + b"\xff" * 50 + path.read_bytes()[120:])
    before = contents(tmp_path)
    assert run(command) == 1
    assert cause in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_correcting_a_table_does_not_wait_for_torch():
    pets().to_csv("pets.csv", index=False)
    assert run("scan pets.csv --label kind --id id --out report") == 0
    review({"000": None})
    options = "pets.csv --label kind --id id --review review.json --sure report/result.npz"
    command = [sys.executable, "-X", "importtime", "-m", "noisyfilter", "apply", *options.split()]
    done = subprocess.run([*command, "--out", "fixed.csv"], capture_output=True, text=True)
    assert len(pd.read_csv("fixed.csv")) == 89
    assert "pandas" in done.stderr
    assert "torch" not in done.stderr
