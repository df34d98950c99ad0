"""What users really bring. Most tests run over every method."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import scale
from torch.utils.data import DataLoader

import noisyfilter as nf
from helpers import assert_same, blobs, digits, f1, untouched


def test_every_method_keeps_the_contract(method, device):
    data = blobs(0.02)
    auto, mask, report = (
        nf.detect(data.x, data.given, method=method, action=action, device=device)
        for action in ("auto", "mask", "report")
    )
    assert auto.flagged[data.wrong].mean() > 0.9
    assert auto.flagged.sum() <= 2 * data.wrong.sum()
    assert auto.score[data.wrong].min() > np.median(auto.score)
    corrected = data.wrong & auto.flagged & auto.keep
    np.testing.assert_array_equal(auto.labels[corrected], data.truth[corrected])
    np.testing.assert_array_equal(mask.keep, ~auto.flagged)
    np.testing.assert_array_equal(report.flagged, auto.flagged)
    assert report.keep.all()
    assert (mask.labels == data.given).all()
    assert (report.labels == data.given).all()


@pytest.mark.parametrize("gap", [0.7, 1.5, 2.5])
@pytest.mark.parametrize("seed", range(3))
def test_a_clean_overlapping_minority_is_kept(method, gap, seed):
    data = blobs(0, (980, 20), gap=gap, seed=seed)
    result = nf.detect(data.x, data.given, method=method)
    assert (result.keep & (result.labels == 1))[data.given == 1].mean() >= 0.9
    assert (result.labels == 1)[data.given == 0].mean() < 0.01


@pytest.mark.parametrize("x", [np.random.default_rng(0).normal(size=(600, 20)), np.ones((600, 5))])
def test_features_without_signal(method, x):
    with pytest.warns(UserWarning, match="no better than chance") as caught:
        assert untouched(nf.detect(x, np.arange(600) // 200, method=method))
    assert len(caught) == 1


def test_tiny_classes_are_kept_and_named_once(method):
    data = blobs(0, (200, 200, 3, 1))
    labels = np.array(["a", "b", "few", "one"])[data.given]
    with pytest.warns(UserWarning, match="'few', 'one'") as caught:
        result = nf.detect(data.x, labels, method=method)
    assert len(caught) == 1
    assert (result.keep & ~result.flagged & (result.labels == labels))[data.given >= 2].all()


@pytest.mark.parametrize("sizes", [(200, 200, 200), (1000, 200, 200)])
@pytest.mark.parametrize("seed", range(3))
def test_a_class_mostly_labelled_as_another_is_reported_and_not_swallowed(method, sizes, seed):
    data = blobs(0, sizes, seed=seed)
    data.given[np.flatnonzero(data.truth == 0)[: int(0.6 * sizes[0])]] = 1
    with warnings.catch_warnings(record=True):
        result = nf.detect(data.x, data.given, method=method)
    assert (result.keep & (result.labels == 0))[data.given == 0].mean() > 0.8
    if method == "auto":
        assert "Classes conflict: '0' with '1'" in " ".join(result.notes)


CONVERSIONS = {
    "gaps in the ids": lambda y: np.array([0, 3, 7])[y],
    "1-based": lambda y: y + 1,
    "strings": lambda y: [("pear", "fig", "apple")[value] for value in y],
    "NumPy scalars": lambda y: list(y.astype(np.uint8)),
    "0-d tensors": lambda y: list(torch.tensor(y)),
    "tensor": lambda y: torch.tensor(y, dtype=torch.int32),
    "column": lambda y: y[:, None].astype(np.float32),
    "one-hot": lambda y: np.eye(3)[y],
    "categorical": lambda y: pd.Categorical.from_codes(y, ["z", "y", "x", "unused"]),
    "series": lambda y: pd.Series(y, index=np.arange(len(y))[::-1], dtype="Int64"),
    "signed scale": lambda y: 2 * y - 2,
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_labels_come_back_as_the_user_wrote_them(kind):
    data, convert = blobs(), CONVERSIONS[kind]
    result = nf.detect(data.x, convert(data.given))
    np.testing.assert_array_equal(result.flagged, data.wrong)
    for actual, expected in ((result.given, data.given), (result.labels, data.truth)):
        np.testing.assert_array_equal(actual, np.array(convert(expected)), strict=True)


@pytest.mark.parametrize("values", [(False, True), (-1, 1)])
def test_two_classes(values):
    data = blobs(sizes=(200, 200))
    result = nf.detect(data.x, np.array(values)[data.given])
    np.testing.assert_array_equal(result.labels, np.array(values)[data.truth], strict=True)


@pytest.mark.parametrize(
    ("missing", "names"),
    [
        (None, (0, 1, 2)),
        (np.nan, (0, 1, 2)),
        (-100, (0, 1, 2)),
        (-1, (0, 1, 2)),
        (np.nan, "abc"),
        (pd.NA, "abc"),
    ],
)
def test_unlabeled_rows_cast_no_vote_and_are_left_alone(method, missing, names):
    data, blank = blobs(), np.arange(600) % 3 == 0
    labels = [missing if gone else names[y] for y, gone in zip(data.given, blank, strict=True)]
    result = nf.detect(data.x, labels, embed=None, method=method)
    without = nf.detect(data.x[~blank], data.given[~blank], embed=None, method=method)
    np.testing.assert_array_equal(result.flagged[~blank], without.flagged)
    assert not result.flagged[blank].any()
    assert result.keep[blank].all()
    assert set(result.suggested[~blank]) == set(names)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.zeros((600, 4, 4), int), "segmentation"),
        ([[0] * (1 + row % 3) for row in range(600)], "labels for each token"),
        (np.arange(600) * 7, "regression targets or ids"),
    ],
)
def test_other_targets_are_refused_before_any_long_work(labels, cause):
    def embed(batch):
        pytest.fail("Embedded before checking the labels.")

    x = blobs().x
    with pytest.raises(ValueError, match=cause):
        nf.detect(x, labels, embed=embed)
    loader = DataLoader(nf.FilteredDataset(list(zip(x, labels, strict=True))))
    with pytest.raises(ValueError, match=cause):
        nf.NoiseFilter(loader, embed=embed).step(0)


def test_one_wrong_label_among_identical_rows(method):
    data = blobs(0)
    rows = np.flatnonzero(data.truth == 0)[:30]
    data.x[rows], data.given[rows[11]] = data.x[rows[0]], 1
    flagged = nf.detect(data.x, data.given, method=method).flagged
    np.testing.assert_array_equal(np.flatnonzero(flagged[rows]), [11])


@pytest.mark.parametrize("embed", ["auto", None, nf.PCA()])
def test_copies_do_not_vouch_for_each_other(method, embed):
    data = blobs(0)
    rows = np.flatnonzero(data.truth == 0)[:8]
    data.x[rows], data.given[rows] = data.x[rows[0]], 1
    result = nf.detect(data.x, data.given, method=method, embed=embed)
    assert result.flagged[rows].all()
    assert set(result.duplicate_of[rows]) <= set(rows)


@pytest.mark.parametrize(
    "convert", [np.asarray, scipy.sparse.csr_array, lambda x: x.reshape(-1, 8, 8)]
)
@pytest.mark.parametrize("embed", ["auto", None, nf.PCA()])
def test_boolean_features_equal_their_zeros_and_ones(convert, embed):
    data = digits()
    x, labels = data.x[:400] > 0.5, data.given[:400]
    result = nf.detect(convert(x), labels, embed=embed)
    assert result.flagged.any()
    assert_same(result, nf.detect(convert(x.astype(np.float32)), labels, embed=embed))


def test_features_that_take_only_a_few_values():
    data = blobs()
    np.testing.assert_array_equal(nf.detect(np.eye(3)[data.truth], data.given).flagged, data.wrong)


def test_columns_on_wild_scales(method):
    data = blobs(gap=5)
    raw = np.hstack([data.x * np.geomspace(0.001, 30_000, 8), np.full((600, 1), 7e8)])
    score = f1(nf.detect(raw, data.given, method=method).flagged, data.wrong)
    # The scales before the mix-up favour the telling columns, which no scaler can know.
    # Density alone leans on that; the methods that read labels must do without it.
    for scaled in [scale(raw)] + ([] if method == "dbscan" else [data.x]):
        reference = nf.detect(scaled, data.given, method=method, embed=None)
        assert score >= f1(reference.flagged, data.wrong) - 0.03


@pytest.mark.parametrize("width", [300, 20_000])
def test_sparse_counts_with_empty_rows(width):
    data, rng = blobs(), np.random.default_rng(0)
    rates = rng.gamma(0.2, 1, (3, 200))[data.truth] * rng.lognormal(0, 0.7, (600, 1))
    counts = scipy.sparse.csr_matrix(rng.poisson(rates) * (np.arange(600) >= 5)[:, None])
    counts.resize(600, width)
    assert f1(nf.detect(counts, data.given).flagged[5:], data.wrong[5:]) > 0.97


def test_a_data_frame_with_categories_dates_and_flags():
    data = blobs()
    frame = pd.DataFrame(data.x, index=[f"id{row}" for row in range(600)])
    frame["shop"], frame["new"] = np.array(["north", "south"])[np.arange(600) % 2], data.x[:, 7] > 0
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(600), "D")
    result = nf.detect(frame, data.given)
    np.testing.assert_array_equal(result.flagged, data.wrong)
    assert result.to_pandas()["path"][3] == "id3"
    with pytest.warns(UserWarning, match="ids or the labels: 'key'"):
        assert_same(nf.detect(frame.assign(key=frame.index), data.given), result)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, scipy.sparse.csr_array])
def test_nan_and_infinity_are_named_by_row(convert):
    data = blobs()
    data.x[17, 2], data.x[401, 0] = np.nan, np.inf
    with pytest.raises(ValueError, match=r"NaN or infinity in 2 row\(s\): 17, 401"):
        nf.detect(convert(data.x), data.given)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.float64) + 1e10,
        lambda x: x * 1e-25,
        lambda x: x * 1e25,
        lambda x: (x * 1000 + 30_000).astype(np.uint16),
        lambda x: np.asfortranarray(x)[:, ::-1],
        lambda x: x.tolist(),
        lambda x: torch.tensor(x).bfloat16(),
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: torch.tensor(x).to_sparse(),
    ],
)
@pytest.mark.parametrize("embed", ["auto", None, nf.PCA()])
def test_numbers_in_any_container(convert, embed):
    data = blobs()
    result = nf.detect(convert(data.x), data.given, embed=embed)
    np.testing.assert_array_equal(result.flagged, data.wrong)


@pytest.mark.parametrize("embed", ["auto", None, nf.PCA()])
@pytest.mark.parametrize(("size", "classes"), [(0, 1), (1, 1), (8, 2), (10, 2), (12, 3), (50, 1)])
def test_very_little_data_gives_a_result(method, embed, size, classes, tmp_path):
    x, labels = np.random.default_rng(0).normal(size=(size, 30)), np.arange(size) % classes
    with pytest.warns(UserWarning, match="Left the labels alone"):
        result = nf.detect(x, labels, method=method, embed=embed)
    assert len(result) == size
    assert untouched(result)
    if method == embed == "auto":
        result.to_html(tmp_path / "page.html")
        result.save(tmp_path / "saved")
        assert repr(nf.Result.load(tmp_path / "saved")) == repr(result)


def test_more_columns_than_rows():
    data = blobs(0.1, (20, 20, 20), gap=40, width=2000)
    np.testing.assert_array_equal(nf.detect(data.x, data.given).flagged, data.wrong)


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")
def test_memory_does_not_follow_rows_times_classes(method):
    script = f"""
import numpy as np, noisyfilter as nf
def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
rng, labels = np.random.default_rng(0), np.arange(20_000) // 4
x = rng.normal(size=(5000, 16))[labels] + 0.05 * rng.normal(size=(20_000, 16))
nf.detect(x[:400], labels[:400], method={method!r})
before = peak()
result = nf.detect(x, labels, method={method!r}, device="cpu")
print((peak() - before) * 1024, result.keep.mean())
"""
    growth, kept = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert int(growth) < 20_000 * 5000 * 4 * 0.75
    assert float(kept) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x, y: nf.detect(x, y[:-1]), "600 rows in x and 599 labels"),
        (lambda x, y: nf.detect(x[:, :0], y), "no columns"),
        (lambda x, y: nf.detect(x, y, method="knn"), "method must be one of"),
        (lambda x, y: nf.detect(x, y, embed="pca"), "embed must be"),
        (lambda x, y: nf.detect(x, y, action="drop"), "action must be one of"),
        (lambda x, y: nf.detect(x, y, search="annoy"), "search must be one of"),
        (lambda x, y: nf.detect(x, y, embed=lambda batch: batch[:1]), "one row a sample"),
        (lambda x, y: nf.KRNG(k=100_000), "k must be a whole number from 1 to 256"),
        (lambda x, y: nf.PCA(variance=97.4), "variance must be .* at most 1, got 97.4"),
        (lambda x, y: nf.FatLocation(margin=20), "margin must be"),
        (lambda x, y: nf.DBSCAN(eps="elbow"), "'knee'"),
    ],
)
def test_bad_arguments_name_the_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(*blobs()[:2])


def test_an_own_method_cannot_empty_a_class_and_is_checked():
    class Everything:
        def judge(self, space, labels):
            return nf.Verdict(labels == 0, space.features[:, 0])

    class Short:
        def judge(self, space, labels):
            return nf.Verdict([True], [1.0])

    data = blobs(0)
    assert nf.detect(data.x, data.given, method=Everything()).keep[data.given == 0].sum() == 4
    with pytest.raises(ValueError, match=r"Verdict\.flagged"):
        nf.detect(data.x, data.given, method=Short())


methods, seeds = st.sampled_from(["auto", "krng", "srng", "dbscan"]), st.integers(0, 999)


def hard_blobs(seed):
    return blobs(0.15, (80, 120, 160), gap=4, seed=seed)


@given(methods, seeds)
def test_renaming_classes_and_reordering_rows_change_nothing(method, seed):
    data, rng = hard_blobs(seed), np.random.default_rng(seed)
    order, names = rng.permutation(360), rng.permutation(["x", "y", "z"])
    before = nf.detect(data.x, data.given, method=method)
    after = nf.detect(data.x[order], names[data.given][order], method=method)
    np.testing.assert_allclose(after.score, before.score[order], atol=0.01)
    np.testing.assert_array_equal(after.flagged, before.flagged[order])
    assert (after.labels != names[before.labels][order]).sum() <= 1  # A tied vote.


@given(methods, seeds, st.floats(1e-6, 1e6), st.floats(-1e4, 1e4))
def test_shifting_and_scaling_change_nothing(method, seed, scale, shift):
    data = hard_blobs(seed)
    before = nf.detect(data.x, data.given, method=method)
    after = nf.detect((data.x.astype(float) + shift) * scale, data.given, method=method)
    np.testing.assert_array_equal(after.flagged, before.flagged)
    np.testing.assert_array_equal(after.labels, before.labels)


@given(methods, seeds, st.sampled_from(["auto", None, nf.PCA(), torch.Tensor.relu_]))
def test_the_users_data_is_never_written_and_a_masked_sample_never_served(method, seed, embed):
    data = hard_blobs(seed)
    loader = data.loader(batch_size=360)
    cleaner = nf.NoiseFilter(loader, embed=embed, method=method, action="mask", seed=seed)
    cleaner.step(seed)
    assert cleaner.result.keep[next(iter(loader))[2]].all()
    nf.detect(data.x, data.given, embed=embed, method=method)
    for actual in (data, loader.dataset.dataset.tensors):
        np.testing.assert_array_equal(actual[0], hard_blobs(seed).x)
        np.testing.assert_array_equal(actual[1], hard_blobs(seed).given)


def test_very_wide_rows_are_folded_and_limits_are_refused_at_once():
    data = blobs(sizes=(30, 30, 30))
    wide = np.repeat(data.x, 5000, axis=1)
    np.testing.assert_array_equal(nf.detect(wide, data.given).flagged, data.wrong)
    with pytest.raises(ValueError, match="up to 16384 values"):
        nf.detect(wide, data.given, embed=None)
    with pytest.raises(ValueError, match=r"number of samples.*20000000"):
        nf.FilteredDataset(range(10**9))
    with pytest.raises(ValueError, match=r"number of classes.*100000"):
        nf.detect(np.zeros((400_004, 1)), np.arange(400_004) // 4)
