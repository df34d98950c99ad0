"""Work that is spread over threads equals work done in turn, and leaves no trace."""

import os
import subprocess
import sys
import threading
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from sklearn import cluster

import noisyfilter as nf
from helpers import blobs, measured, tagged
from noisyfilter.data.targets.classes import one_hot
from noisyfilter.embed.probe import Probe
from noisyfilter.runtime import devices
from noisyfilter.runtime.threads import core_each, side_by_side


@pytest.fixture(autouse=True)
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_small_parts_get_a_core_each_and_large_ones_get_all():
    seen = {}

    def work(part):
        seen[part] = threading.current_thread() is threading.main_thread(), torch.get_num_threads()

    side_by_side(work, [1, 1, 50, 1])
    assert seen == {0: (False, 1), 1: (False, 1), 2: (True, 2), 3: (False, 1)}
    assert torch.get_num_threads() == 2


def test_a_large_result_can_be_surveyed_in_inference_mode():
    data = blobs(0.1, (3500,) * 3)
    first, second = (nf.detect(data.x, data.given, embed=nf.PCA()) for _ in range(2))
    with torch.inference_mode():
        outliers = first.outlier
    np.testing.assert_array_equal(outliers, second.outlier)


def test_a_failure_in_a_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda part: 1 / (part - 7), [1] * 10)


def test_results_keep_the_order_of_their_parts():
    second_is_done = threading.Event()

    def work(part):
        if part == 0:
            assert second_is_done.wait(60)
        if part == 2:
            second_is_done.set()
        return part

    assert list(core_each(work, range(4))) == [0, 1, 2, 3]


def test_warning_filters_that_threads_put_back_out_of_turn_are_restored():
    before, blocks = list(warnings.filters), [warnings.catch_warnings(action="error") for _ in "ab"]

    def work(part):
        for block in blocks if part else ():
            block.__enter__()
        for block in blocks if part else ():
            block.__exit__(None, None, None)

    list(core_each(work, range(2)))
    assert warnings.filters == before


def test_a_probe_fitted_in_many_tiles_equals_one_fitted_whole(monkeypatch):
    data = blobs(0.2, (400,) * 3, gap=3)
    features, outputs = torch.tensor(data.x), one_hot(data.given)
    whole = Probe(features, 3, 0, 64).fit(outputs).held_out()
    monkeypatch.setattr(devices, "CPU_TILE_BYTES", 1 << 15)
    tiled = Probe(features, 3, 0, 64).fit(outputs).held_out()
    torch.testing.assert_close(tiled, whole, atol=1e-3, rtol=0)


@pytest.mark.parametrize("make", [blobs, tagged, partial(measured, size=9000)])
def test_two_cores_find_what_one_does(make, monkeypatch):
    data = make()
    monkeypatch.setattr(devices, "CPU_TILE_BYTES", 1 << 19)
    monkeypatch.setattr("noisyfilter.methods.noise_model.numbers.evidence.FIT_ROWS", 500)
    spread = nf.detect(data.x, data.given)
    torch.set_num_threads(1)
    in_turn = nf.detect(data.x, data.given)
    assert spread.flagged[data.wrong].mean() > 0.8
    np.testing.assert_allclose(spread.score, in_turn.score, atol=0.02)


LATE_IMPORT = """
import numpy, threadpoolctl
from noisyfilter.runtime.threads import single_threaded_numpy
with single_threaded_numpy():
    import scipy.linalg
with single_threaded_numpy():
    pools = threadpoolctl.ThreadpoolController().select(prefix="libscipy_openblas")
    print([pool["num_threads"] for pool in pools.info()])
"""


def test_an_openblas_that_is_loaded_later_is_limited_too():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", LATE_IMPORT], env=environment)
    assert b"2" not in printed


def test_dbscan_over_many_classes_equals_scikit_learns_and_restores_faiss():
    settings = pytest.importorskip("faiss").cvar
    data, before = blobs(0.1, (80,) * 8), settings.distance_compute_blas_threshold
    expected = np.zeros(640, bool)
    for rows in (data.given == label for label in range(8)):
        expected[rows] = cluster.DBSCAN(2.5).fit_predict(data.x[rows]) < 0
    result = nf.detect(data.x, data.given, embed=None, method=nf.DBSCAN(2.5))
    np.testing.assert_array_equal(result.flagged, expected)
    assert settings.distance_compute_blas_threshold == before
