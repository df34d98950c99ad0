import sys

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import noisyfilter as nf
from helpers import blobs
from noisyfilter.search import Space, faiss, space
from noisyfilter.search.tiled import TiledTorch


@pytest.fixture(params=["faiss", "torch"])
def search(request, device):
    if request.param == "torch":
        return "torch"
    library = pytest.importorskip("faiss")
    if device == "cuda" and not library.get_num_gpus():
        pytest.skip("needs faiss-gpu")
    return "faiss-gpu" if device == "cuda" else "faiss-cpu"


def neighbours(x, k, search, device):
    found = Space.of(torch.tensor(x, device=device), search).neighbours(k)
    assert found.ids.device.type == device
    return found.ids.cpu().numpy(), found.distances.cpu().numpy()


def brute_force(x, k):
    distances = cdist(x, x)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances)[:, :k], np.sort(distances)[:, :k]


@pytest.mark.parametrize("offset", [0, 1000])
def test_every_back_end_equals_brute_force(search, device, offset):
    x = np.random.default_rng(0).normal(size=(500, 12)) + offset
    ids, distances = neighbours(x, 10, search, device)
    expected_ids, expected = brute_force(x, 10)
    np.testing.assert_allclose(distances, expected, rtol=1e-5)
    np.testing.assert_array_equal(ids, expected_ids)


@pytest.mark.parametrize("size", [7, 399, 400, 401, 1203])
@pytest.mark.parametrize("k", [1, 6, 450])
def test_search_among_all_rows_equals_brute_force(search, device, size, k):
    x = np.random.default_rng(size).normal(size=(size, 5))
    ids, distances = neighbours(x, k, search, device)
    expected = brute_force(x, min(k, size - 1))[1]
    np.testing.assert_allclose(distances, expected, rtol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(cdist(x, x), ids, 1), expected, rtol=1e-4)


def test_all_rows_may_be_asked_for_in_any_order(search, device):
    x, rows = np.random.default_rng(0).normal(size=(450, 5)), torch.randperm(450, device=device)
    ids = Space.of(torch.tensor(x, device=device), search).nearest(rows, 3)
    np.testing.assert_array_equal(ids.cpu(), brute_force(x, 3)[0][rows.cpu()])


def test_a_copy_is_never_its_own_neighbour(search, device):
    x = np.repeat(np.random.default_rng(0).normal(size=(10, 4)), 30, axis=0)
    ids, distances = neighbours(x, 5, search, device)
    assert (ids != np.arange(300)[:, None]).all()
    assert (distances == 0).all()
    assert all(len(set(row)) == 5 for row in ids)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_fewer_samples_than_neighbours(search, device, size):
    assert neighbours(np.eye(size), 9, search, device)[0].shape == (size, size - 1)


@pytest.mark.parametrize("width", [4, 24])
def test_approximate_search_reaches_its_recall(search, device, width, monkeypatch):
    monkeypatch.setattr(space, "EXACT_ROWS", {"cpu": 0})
    x = np.random.default_rng(0).normal(size=(5000, width))
    ids, _ = neighbours(x, 10, search, device)
    expected, _ = brute_force(x, 10)
    assert (ids[:, :, None] == expected[:, None]).any(axis=1).mean() > 0.87


def test_approximate_search_copes_with_a_crowd_of_copies(monkeypatch):
    monkeypatch.setattr(space, "EXACT_ROWS", {"cpu": 0})
    x = np.random.default_rng(0).normal(size=(6000, 4))
    x[:5000] = 0
    ids, distances = neighbours(x, 10, "auto", "cpu")
    assert (ids != np.arange(6000)[:, None]).all()
    assert (distances[:5000] == 0).all()


def test_back_ends_give_the_same_decisions_and_are_named(search, device, method):
    data = blobs()
    result = nf.detect(data.x, data.given, method=method, search=search, device=device)
    reference = nf.detect(data.x, data.given, method=method, search="torch", device="cpu")
    assert result.search == search
    assert (result.flagged == reference.flagged).mean() >= 0.995


def test_without_faiss_torch_serves_and_asking_for_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setattr(faiss, "installed", faiss.installed.__wrapped__)
    data = blobs()
    assert nf.detect(data.x, data.given).search == "torch"
    with pytest.raises(ImportError, match=r"noisyfilter\[cpu\]"):
        nf.detect(data.x, data.given, search="faiss-cpu")


def test_faiss_gpu_is_refused_on_the_cpu():
    with pytest.raises((RuntimeError, ImportError), match=r"noisyfilter\[gpu\]"):
        nf.detect(*blobs()[:2], search="faiss-gpu", device="cpu")


@pytest.mark.parametrize(("size", "k"), [(4001, 1), (4001, 5), (3000, 40), (130, 100)])
def test_the_torch_search_is_exact_over_many_tiles(size, k, device):
    points = torch.randn(size, 64, device=device)
    squared, ids = TiledTorch().search(points, points, k)
    pairs = torch.cdist(points.double(), points.double()).square()
    for found in (squared.double(), pairs.gather(1, ids)):
        torch.testing.assert_close(found, pairs.topk(k, largest=False).values, atol=1e-3, rtol=0)
