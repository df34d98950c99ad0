from collections import Counter

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn import cluster

import noisyfilter as nf
from helpers import blobs, digits
from noisyfilter.search import Space


def z_by_the_paper(graph, labels):
    scores = []
    for row, lengths in enumerate(graph):
        weights, share = 1 / lengths[lengths > 0], (labels == labels[row]).mean()
        cut = weights[labels[lengths > 0] != labels[row]].sum()
        sigma = np.sqrt((weights**2).sum() * share * (1 - share))
        scores.append((cut - weights.sum() * (1 - share)) / (sigma / np.sqrt(len(weights))))
    return np.array(scores)


def algorithm_2(row, graph, distances, labels, margin):
    """The acceptable answers: several where the vote is tied, and -1 to drop."""
    neighbours = np.flatnonzero(graph[row])
    around = Counter(labels[neighbours])
    own = around.pop(labels[row], 0)
    if own > max(around.values(), default=0):
        return {-1}
    if not own and len(around) == 1:
        return set(around)
    votes = Counter()
    for other in neighbours:
        inside = distances[other] <= distances[other, row]
        inside[row] = False
        (top, first), (_, second) = [*Counter(labels[inside]).most_common(2), (None, 0)][:2]
        if first - second >= margin * inside.sum() - 1e-9:
            votes[top] += 1
    return {label for label, count in votes.items() if count == max(votes.values())} or {-1}


@pytest.mark.parametrize("graph", [nf.KRNG(8), nf.SRNG(degree=20)])
def test_cut_edge_equals_the_papers_formulas(graph, device):
    data = blobs(0.2, (60, 90, 120), gap=3)
    method = nf.CutEdge(graph, alpha=0.1)
    result = nf.detect(data.x, data.given, embed=None, method=method, device=device)
    expected = z_by_the_paper(graph.build(data.x).toarray(), data.given)
    np.testing.assert_allclose(result.score, expected, atol=1e-3)
    np.testing.assert_array_equal(result.flagged, expected > norm.ppf(0.95))


@pytest.mark.parametrize(("k", "margin"), [(1, 0.2), (2, 0.9), (8, 0.2)])
def test_fat_location_equals_algorithm_2(k, margin, device):
    data = blobs(0.3, (50, 50, 50), gap=3)
    graph, distances = nf.KRNG(k).build(data.x), cdist(data.x, data.x)
    space, labels = Space.of(torch.tensor(data.x, device=device)), torch.tensor(data.given)
    answers = nf.FatLocation(margin).relabel(space, graph, labels.to(device), np.arange(150))
    for row, answer in enumerate(answers):
        assert answer in algorithm_2(row, graph.toarray(), distances, data.given, margin)


@pytest.mark.parametrize(
    ("neighbours", "expected"),
    [([0, 0, 0], -1), ([1, 1, 1], 1), ([1, 1, 2], 1), ([0, 1, 1], 1), ([0, 0, 1], -1)],
    ids=["type I", "type II", "type III", "type IV", "type IV with its own label ahead"],
)
def test_the_four_types(neighbours, expected):
    x = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [9, 9]])
    star = np.zeros((5, 5), np.float32)
    star[0, 1:4] = star[1:4, 0] = 1
    labels = torch.tensor([0, *neighbours, 2])
    graph = scipy.sparse.csr_array(star)
    assert nf.FatLocation().relabel(Space.of(x), graph, labels, np.array([0])) == [expected]


def test_cut_edge_without_correction_only_masks():
    data = blobs()
    result = nf.detect(data.x, data.given, method=nf.CutEdge(correct=None))
    np.testing.assert_array_equal(result.keep, ~data.wrong)
    np.testing.assert_array_equal(result.labels, data.given)


@pytest.mark.parametrize(("eps", "min_samples"), [(1.5, 5), (2.5, 5), (2.0, 2), (2.2, 12), (1, 1)])
def test_dbscan_noise_equals_scikit_learns(eps, min_samples, device):
    data = blobs(0.15, gap=4, width=4)
    data.x[:40] = data.x[40:80]
    expected = np.zeros(600, bool)
    for label in range(3):
        rows = data.given == label
        expected[rows] = cluster.DBSCAN(eps, min_samples=min_samples).fit_predict(data.x[rows]) < 0
    method = nf.DBSCAN(eps, min_samples)
    result = nf.detect(data.x, data.given, embed=None, method=method, device=device)
    np.testing.assert_array_equal(result.flagged, expected)
    np.testing.assert_array_equal(result.labels, data.given)


def test_dbscan_auto_beats_the_knee_and_spares_clean_labels():
    data = digits(0.15)
    knee, auto = (nf.detect(data.x, data.given, method=nf.DBSCAN(eps)) for eps in ("knee", "auto"))
    assert data.wrong[auto.keep].mean() < min(0.01, data.wrong[knee.keep].mean())
    assert data.wrong[knee.keep].mean() < 0.15
    assert auto.keep[~data.wrong].mean() > 0.85
    assert nf.detect(data.x, data.truth, method="dbscan").flagged.mean() < 0.01
