import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import noisyfilter as nf
from helpers import assert_obeys, assert_same, blobs, mlp, served

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAMES = np.array(["=SUM(A1)", "<script>alert(1)</script>", 'crème, "brûlée"'])


def write_review(path, data, verdicts, **header):
    entries = [
        {"row": int(row), "given": str(data.given[row]), **verdict} for row, verdict in verdicts
    ]
    document = {"format": "noisyfilter-review", "version": 1, "samples": 600, "verdicts": entries}
    path.write_text(json.dumps(document | header))
    return path


def test_repr_reads_as_a_summary():
    text = repr(nf.detect(*blobs()[:2]))
    assert text.startswith("Result: 60 of 600 labels look wrong (10.0%).")
    assert "60 relabeled and 0 masked" in text


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y,
        lambda y: NAMES[y],
        lambda y: np.eye(3)[y],
        lambda y: [None, *NAMES[y[1:]].tolist()],
    ],
)
def test_save_and_load_keep_everything(convert, method, tmp_path):
    data = blobs()
    result = nf.detect(data.x, convert(data.given), method=method)
    result.save(tmp_path / "result")
    loaded = nf.Result.load(tmp_path / "result")
    assert_same(loaded, result)
    assert loaded.given.dtype == result.given.dtype
    assert loaded.to_pandas().equals(result.to_pandas())
    np.testing.assert_array_equal(loaded.noise_matrix, result.noise_matrix)
    assert loaded._repr_html_() == result._repr_html_()
    assert [path.name for path in tmp_path.iterdir()] == ["result"]


def test_a_cut_off_foreign_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "result.npz"
    nf.detect(*blobs()[:2]).save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for content in (whole[: len(whole) // 2], b"", b"row,label\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut off, damaged or not a saved result"):
            nf.Result.load(path)
    header = json.loads(arrays["header"].tobytes()) | {"version": 99}
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(ValueError, match="version 99"):
        nf.Result.load(path)


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX limits")
def test_a_process_killed_while_saving_leaves_the_previous_file(tmp_path):
    path = tmp_path / "result.npz"
    nf.detect(*blobs()[:2]).save(path)
    before = path.read_bytes()
    script = f"""
import resource, signal, noisyfilter as nf
result = nf.Result.load({str(path)!r})
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
result.save({str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


def test_text_stays_text_in_a_spreadsheet_and_a_notebook(tmp_path):
    data = blobs()
    result = nf.detect(data.x, NAMES[data.given])
    result.to_csv(tmp_path / "new" / "labels.csv")
    with open(tmp_path / "new" / "labels.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["labels"] for row in rows] == np.array(["'=SUM(A1)", *NAMES[1:]])[
        data.truth
    ].tolist()
    assert result.to_pandas()["labels"].tolist() == NAMES[data.truth].tolist()
    assert "<script>" not in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()


def test_near_duplicates_point_at_a_twin_with_another_label():
    data = blobs(0)
    data.x[1], data.x[2], data.given[1:3] = data.x[0] + 1e-3, data.x[0] + 5e-3, data.given[0]
    data.given[2] = (data.given[0] + 1) % 3
    twins = nf.detect(data.x, data.given).duplicate_of
    assert twins[:3].tolist() == [2, 2, 1]
    assert (twins[3:] == -1).all()


@pytest.mark.parametrize("action", ["auto", "mask"])
def test_a_review_is_never_overridden(method, action, tmp_path):
    data = blobs()
    confirmed, (dropped, changed) = np.flatnonzero(data.wrong)[0], np.flatnonzero(~data.wrong)[:2]
    other = (data.given[changed] + 1) % 3
    verdicts = [
        (confirmed, {"verdict": "keep"}),
        (dropped, {"verdict": "drop"}),
        (changed, {"verdict": "relabel", "label": str(other)}),
    ]
    review = write_review(tmp_path / "review.json", data, verdicts)
    result = nf.detect(data.x, data.given, method=method, action=action, review=review)
    rows = [confirmed, dropped, changed]
    assert result.keep[rows].tolist() == [True, False, True]
    assert result.flagged[rows].tolist() == [False, True, True]
    assert result.labels[rows].tolist() == [data.given[confirmed], data.given[dropped], other]


@pytest.mark.parametrize("diverged", [False, True])
def test_a_running_filter_obeys_a_new_review_at_the_next_epoch(tmp_path, diverged):
    data, path, model = blobs(), tmp_path / "review.json", mlp()
    loader = data.loader()
    cleaner = nf.NoiseFilter(loader, model, review=path, every=10)
    with pytest.warns(UserWarning, match="no review at"):
        cleaner.step(0)
    model[0].weight.data *= torch.nan if diverged else 1
    write_review(
        path, data, [(row, {"verdict": "drop"}) for row in np.flatnonzero(data.given == 2)]
    )
    cleaner.step(1)
    assert not cleaner.result.keep[data.given == 2].any()
    assert_obeys(cleaner.result, *served(loader))


def test_a_review_that_does_not_fit_is_refused(tmp_path):
    data, path = blobs(), tmp_path / "review.json"
    for verdict, header, cause in [
        ({"verdict": "keep"}, {"samples": 5}, "another dataset"),
        ({"verdict": "keep", "given": "9"}, {}, "row 0 is not labelled '9'"),
        ({"verdict": "relabel", "label": "cat"}, {}, "unknown class 'cat'"),
        ({"verdict": "maybe"}, {}, "got 'maybe'"),
        ({"verdict": "keep"}, {"version": 7}, "version 7"),
    ]:
        with pytest.raises(ValueError, match=cause):
            nf.detect(data.x, data.given, review=write_review(path, data, [(0, verdict)], **header))
    path.write_text('{"format": "noisyfilter-rev')
    with pytest.raises(ValueError, match="not a whole review file"):
        nf.detect(data.x, data.given, review=path)


def test_files_of_format_version_1_still_open():
    """Never regenerate these fixtures: they stand for the files that users hold."""
    labels = ["cat"] * 20 + ["dog"] * 20
    labels[3] = "dog"
    x = np.linspace([0, 0], [1, 3], 40) + 50 * (np.arange(40) >= 20)[:, None]
    expected = ["cat"] * 20 + ["dog"] * 20
    expected[5] = "dog"

    cleaner = nf.NoiseFilter(DataLoader(nf.FilteredDataset(list(zip(x, labels, strict=True)))))
    cleaner.load_state_dict(torch.load(FIXTURES / "state-v1.pt", weights_only=True))
    loaded = nf.Result.load(FIXTURES / "result-v1.npz")
    for result in (
        loaded,
        cleaner.result,
        nf.detect(x, labels, review=FIXTURES / "review-v1.json"),
    ):
        assert result.labels.tolist() == expected
        assert np.flatnonzero(~result.keep).tolist() == [30]
    assert (
        [row["epoch"] for row in loaded.history] == [row["epoch"] for row in cleaner.history] == [0]
    )


def test_results_of_format_version_3_still_open():
    """Never regenerate these fixtures: they stand for the files that users hold."""
    tags, numbers = (nf.Result.load(FIXTURES / f"result-v3-{k}.npz") for k in ("tags", "numbers"))
    assert (tags.given[3], tags.labels[3]) == (["cat", "dog"], ["cat"])
    assert tags.tag_score[3].round().tolist() == [0, 1]
    assert np.flatnonzero(~numbers.keep).tolist() == [3]
    assert (numbers.given[3], round(numbers.suggested[3])) == (99.5, 3)


def test_writing_a_page_prints_nothing(tmp_path):
    script = """
import logging, sys, numpy as np, noisyfilter as nf
logging.getLogger("noisyfilter").setLevel(logging.WARNING)
labels = np.arange(1000) % 3
x = np.random.default_rng(0).normal(size=(1000, 32)) + 3 * labels[:, None]
nf.detect(x, labels).to_html(sys.argv[1])
"""
    command = [sys.executable, "-c", script, tmp_path / "page.html"]
    threads = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
