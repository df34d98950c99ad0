import csv
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import noisyfilter as nf
from helpers import blobs
from noisyfilter.cli import main


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_scans_a_messy_folder(tmp_path, capsys):
    data, root, rng = blobs(sizes=(40, 40, 40)), tmp_path / "photos", np.random.default_rng(0)
    kinds = [
        ("RGB", "JPG"),
        ("L", "png"),
        ("RGBA", "PNG"),
        ("CMYK", "jpeg"),
        ("P", "gif"),
        ("I;16", "tif"),
    ]
    for name in ("0", "1/nested", "2", "empty", ".git"):
        (root / name).mkdir(parents=True)
    wrong = set()
    for row, (given, truth) in enumerate(zip(data.given, data.truth, strict=True)):
        pixels = rng.integers(0, 50, (30, 30), np.uint8)
        pixels[10 * truth : 10 * truth + 10] += 200
        mode, extension = kinds[row % 6]
        image = Image.fromarray(pixels).resize(rng.integers(20, 90, 2))
        image = (
            Image.fromarray(np.array(image, np.uint16) * 257)
            if mode == "I;16"
            else image.convert(mode)
        )
        name = f"{('0', '1/nested', '2')[given]}/{row}.{extension}"
        image.save(root / name)
        wrong |= {name} if given != truth else set()
    for name in (".DS_Store", "0/.DS_Store", "0/Thumbs.db", "0/notes.txt", "loose.png"):
        (root / name).write_text("not an image")
    (root / "2/cut.png").write_bytes(next(root.rglob("*.PNG")).read_bytes()[:200])
    before = contents(root)

    assert main(["scan", str(root), "--out", str(tmp_path / "out")]) == 0
    out, err = capsys.readouterr()
    assert "12 of 120 labels look wrong" in out
    skipped = {line.split("'")[1] for line in err.splitlines() if line.startswith("Skipped")}
    assert skipped == {"0/notes.txt", "2/cut.png", "loose.png"}
    with open(tmp_path / "out/labels.csv", encoding="utf-8-sig") as file:
        assert {row["path"] for row in csv.DictReader(file) if row["flagged"] == "True"} == wrong
    assert "data:image/webp" in (tmp_path / "out/report.html").read_text()
    assert contents(root) == before


def test_runs_as_a_module_on_arrays(tmp_path):
    data = blobs()
    np.savez(tmp_path / "data.npz", x=data.x, y=data.given)
    command = [
        "scan",
        "data.npz",
        "--out",
        ".",
        "--method",
        "krng",
        "--embed",
        "pca",
        "--device",
        "cpu",
    ]
    subprocess.run([sys.executable, "-m", "noisyfilter", *command], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(nf.Result.load(tmp_path / "result.npz").labels, data.truth)


def test_weak_pixels_name_the_option_that_would_help(tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x=np.random.rand(200, 8, 8), y=np.arange(200) % 2)
    assert main(["scan", str(tmp_path / "data.npz"), "--out", str(tmp_path / "out")]) == 0
    assert "--embed facebook/dinov2-small" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing --out out", "does not exist"),
        ("folder --out out", "no readable image"),
        ("folder --out folder/report", "would write into the input"),
        ("result.npz --out .", "would write into the input"),
        ("result.npz --out out", "arrays named x and y"),
        ("notes.txt --out out", "neither a folder nor"),
        ("folder --out out --embed pcaa", "--embed must be"),
        ("folder --out out --review gone.json", "gone.json"),
    ],
)
def test_errors_name_the_cause(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "notes.txt").write_text("text")
    np.savez("result.npz", data=[1])
    assert main(["scan", *arguments.split()]) == 1
    assert cause in capsys.readouterr().err


def test_help_does_not_wait_for_torch():
    command = [sys.executable, "-X", "importtime", "-m", "noisyfilter", "scan", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--label" in run.stdout
    assert "torch" not in run.stderr
