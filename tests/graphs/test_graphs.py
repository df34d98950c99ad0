import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import noisyfilter as nf
from noisyfilter.graphs import lunes


def farther_end(x):
    """distances[i, j], and [i, j, h]: how far h is from the farther of i and j."""
    distances = cdist(x, x)
    return distances, np.maximum(distances[:, None, :], distances[None, :, :])


def krng(x, k):
    distances, farther = farther_end(x)
    return ((farther < distances[..., None]).sum(axis=2) < k) & ~np.eye(len(x), dtype=bool)


def srng(x, eps):
    distances, farther = farther_end(x)
    return (distances[..., None] <= farther + eps).all(axis=2) & ~np.eye(len(x), dtype=bool)


def points(kind, seed, size=70):
    rng = np.random.default_rng(seed)
    if kind == "ties":
        return rng.integers(0, 4, (size, 3)).astype(float)
    x = rng.normal(size=(size, 5))
    return x[rng.integers(0, size // 2, size)] if kind == "copies" else x


kinds, seeds = st.sampled_from(["plain", "ties", "copies"]), st.integers(0, 1000)


@given(kinds, seeds, st.integers(1, 12))
def test_krng_equals_its_definition(kind, seed, k):
    x = points(kind, seed)
    np.testing.assert_array_equal(nf.KRNG(k).build(x).toarray() > 0, krng(x, k))


@given(kinds, seeds, st.sampled_from([0, 0.1, 0.35, 1.0]))
def test_srng_equals_its_definition(kind, seed, eps):
    x = points(kind, seed)
    np.testing.assert_array_equal(nf.SRNG(eps).build(x).toarray() > 0, srng(x, eps))


@pytest.mark.parametrize("kind", ["plain", "ties", "copies"])
def test_k_1_and_eps_0_are_the_plain_rng(kind, device):
    x = points(kind, 0)
    for graph in (nf.KRNG(1), nf.SRNG(0)):
        built = graph.build(torch.tensor(x, device=device)).toarray()
        np.testing.assert_array_equal(built > 0, krng(x, 1))
        np.testing.assert_array_equal(built, built.T)
        np.testing.assert_allclose(built, cdist(x, x) * krng(x, 1), atol=1e-5)


@pytest.mark.parametrize("kind", ["plain", "ties", "copies"])
def test_lists_that_hold_everyone_give_the_exact_graph(kind, device, monkeypatch):
    monkeypatch.setattr(lunes, "EXACT_ROWS", 0)
    x = points(kind, 1)
    features = torch.tensor(x, device=device)
    np.testing.assert_array_equal(nf.KRNG(5).build(features).toarray() > 0, krng(x, 5))
    np.testing.assert_array_equal(nf.SRNG(0.35).build(features).toarray() > 0, srng(x, 0.35))


def test_short_lists_miss_only_the_edges_beyond_both(monkeypatch):
    monkeypatch.setattr(lunes, "EXACT_ROWS", 0)
    monkeypatch.setattr(lunes, "MIN_CANDIDATES", 20)
    x = points("plain", 2, 200)
    listed = cdist(x, x).argsort().argsort() <= 20
    expected = krng(x, 5) & (listed | listed.T)
    np.testing.assert_array_equal(nf.KRNG(5).build(x).toarray() > 0, expected)


@pytest.mark.parametrize("size", [300, 2500])
def test_srng_reaches_the_wanted_degree(size):
    assert nf.SRNG(degree=20).build(points("plain", 0, size)).nnz / size == pytest.approx(
        20, abs=0.2
    )


@pytest.mark.parametrize("graph", [nf.KRNG(), nf.SRNG()])
@pytest.mark.parametrize("size", [0, 1, 2])
def test_tiny_graphs(graph, size):
    built = graph.build(np.eye(size, 3))
    assert (built.shape, built.nnz) == ((size, size), size * (size - 1))
