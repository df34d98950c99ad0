"""scan, review, apply and scan again, on files of tags and of numbers."""

import json

import numpy as np
import pandas as pd
import pytest

import noisyfilter as nf
from helpers import f1, measured, tagged
from noisyfilter.cli import main
from noisyfilter.results.page import figures

NAMES = np.array(["ant", "bee", "cat", "dog", "eel", "fox"])
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "european.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
}
READERS = {
    "a.csv": pd.read_csv,
    "european.csv": lambda path: pd.read_csv(path, sep=";", decimal=","),
    "a.jsonl": lambda path: pd.read_json(path, lines=True),
    "a.parquet": pd.read_parquet,
}


@pytest.fixture(autouse=True)
def no_map(monkeypatch):
    monkeypatch.setattr(figures, "layout", lambda features: np.zeros((len(features), 2)))  # Slow.


def run(*arguments):
    assert main(list(map(str, arguments))) == 0


def round_trip(folder, name, data, labels, verdicts, *more):
    """The first scan, the corrected copy's labels, and its scan with the same review."""
    path, copy, review = folder / name, folder / f"fixed-{name}", folder / "review.json"
    WRITERS[name](
        pd.DataFrame(data.x.astype(float).round(4)).add_prefix("x").assign(y=labels), path
    )
    review.write_text(
        json.dumps({"format": "noisyfilter-review", "version": 2, "verdicts": verdicts})
    )
    run("scan", path, "--label", "y", "--out", folder / "first")
    run("apply", path, "--label", "y", "--review", review, "--out", copy, *more)
    run("scan", copy, "--label", "y", "--review", review, "--out", folder / "second")
    first, second = (nf.Result.load(folder / scan / "result.npz") for scan in ("first", "second"))
    assert f1(first.flagged, data.wrong) > 0.9
    assert not second.flagged[[int(verdict["key"]) for verdict in verdicts]].any()
    return first, READERS[name](copy)["y"]


@pytest.mark.parametrize("name", WRITERS)
def test_tags(name, tmp_path):
    data = tagged()
    lists = [NAMES[row > 0].tolist() for row in data.given]
    mark = {"a.csv": ",", "european.csv": "|"}.get(name)
    verdicts = [
        {"key": "0", "given": lists[0], "verdict": "relabel", "label": ["fox", "ant", "bee"]},
        {"key": "1", "given": lists[1], "verdict": "relabel", "label": []},
    ]
    labels = list(map(mark.join, lists)) if mark else lists
    sure = "--sure", tmp_path / "first/result.npz"
    first, copied = round_trip(tmp_path, name, data, labels, verdicts, *sure)

    def as_sets(column):
        return [set(filter(None, cell.split(mark) if mark else cell)) for cell in column]

    assert as_sets(copied.fillna("")) == [{"ant", "bee", "fox"}, set(), *as_sets(first.labels[2:])]
    table = pd.read_csv(tmp_path / "first/labels.csv", keep_default_na=False)
    assert table["given"].tolist() == list(map("; ".join, lists))


@pytest.mark.parametrize("name", WRITERS)
def test_numbers(name, tmp_path):
    data = measured()
    values = data.given.astype(float).round(5)
    values[5] = 1e-5
    verdicts = [{"key": "2", "given": values[2], "verdict": "relabel", "label": -7.25}]
    _, copied = round_trip(tmp_path, name, data, values, verdicts)
    np.testing.assert_allclose(copied, np.where(np.arange(800) == 2, -7.25, values))


def test_whole_numbers_are_measurements_when_the_user_says_so(tmp_path, capsys):
    data, path = measured(), tmp_path / "a.csv"
    frame = pd.DataFrame(data.x).add_prefix("x").assign(y=(data.given * 1000).astype(int))
    frame.to_csv(path, index=False)
    scan = ["scan", str(path), "--label", "y", "--out", str(tmp_path / "out")]
    assert main(scan) == 1
    assert "--task regression" in capsys.readouterr().err
    run(*scan, "--task", "regression")
    assert f1(nf.Result.load(tmp_path / "out/result.npz").flagged, data.wrong) > 0.9
    frame.assign(y=[*data.given[:-1], "broken"]).to_csv(path, index=False)
    assert main(scan) == 1
    assert "row 799 has 'broken'" in capsys.readouterr().err
