import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

import noisyfilter as nf
from helpers import blobs, corrupt, digits, f1, untouched
from noisyfilter.data.targets.classes import one_hot
from noisyfilter.embed import probe
from noisyfilter.methods.noise_model import transitions
from noisyfilter.methods.noise_model.discriminant import Discriminant
from noisyfilter.methods.noise_model.evidence import gather_evidence
from noisyfilter.runtime.isolation import shuffled_rows
from noisyfilter.search import Space


def test_the_probe_equals_refitting_without_each_sample(monkeypatch):
    monkeypatch.setattr(probe, "PENALTIES", torch.tensor([1e-3], dtype=torch.float64))
    data = blobs(0.2, (30, 30, 30), gap=3)
    features = torch.tensor(data.x)
    kernel = probe.Kernel(features[shuffled_rows(90, 0, features.device)[:20]])
    fitted = probe.Probe(features, 3, 0, 20).fit(one_hot(data.given))
    scores = (fitted.held_out() + fitted.mean).numpy()
    design, targets = kernel(features).double().numpy(), np.eye(3)[data.given]
    prior = targets.mean(axis=0)
    for row in range(0, 90, 7):
        others = np.arange(90) != row
        ridge = Ridge(1e-3, fit_intercept=False).fit(design[others], targets[others] - prior)
        np.testing.assert_allclose(scores[row], ridge.predict(design[[row]])[0] + prior, atol=2e-3)


def test_the_discriminant_equals_refitting_without_each_sample():
    data = blobs(0.2, (150, 100, 50), gap=2, width=4)
    features, labels = torch.tensor(data.x), torch.tensor(data.given)
    ours = Discriminant(features, labels, torch.arange(300)).held_out(
        slice(None), torch.arange(3).expand(300, 3)
    )
    for row in range(0, 300, 23):
        others = np.arange(300) != row
        theirs = LinearDiscriminantAnalysis().fit(data.x[others], data.given[others])
        np.testing.assert_allclose(ours[row], theirs.predict_proba(data.x[[row]])[0], atol=0.01)


def test_evidence_ignores_a_samples_own_label():
    data = blobs(0.2, gap=3)
    space, labels = Space.of(data.x), torch.tensor(data.given)

    def support():
        evidence = gather_evidence(space, labels)
        return evidence.support.gather(1, evidence.candidates.argsort(dim=1))

    before = support()
    labels[5] = (labels[5] + 1) % 3
    change = (support() - before).abs().amax(dim=1)
    assert change[5] <= 3e-3
    assert change.max() > 0.03


@pytest.mark.parametrize(
    ("noise", "pair"), [(0.05, False), (0.4, False), (0.6, False), (0.3, True)]
)
def test_finds_and_measures_injected_noise(noise, pair, device):
    data = digits(noise, pair)
    result = nf.detect(data.x, data.given, device=device)
    assert f1(result.flagged, data.wrong) > 0.95
    assert result.noise_rate == pytest.approx(noise, abs=0.02)
    bins = np.minimum(result.score * 10, 9).astype(int)
    assert np.abs(np.bincount(bins, result.score - data.wrong)).sum() / len(bins) < 0.03
    relabeled = result.labels != data.given
    assert relabeled.sum() > 0.5 * data.wrong.sum()
    assert (result.labels == data.truth)[relabeled].mean() > 0.97
    actual = np.bincount(data.truth * 10 + data.given, minlength=100).reshape(10, 10)
    np.testing.assert_allclose(result.noise_matrix, actual / actual.sum(1)[:, None], atol=0.06)


def test_follows_noise_that_grows_with_hardness():
    x, _, truth = blobs(0, (2000,) * 5, gap=4.5)
    ordered = np.sort(x[:, :5], axis=1)
    hardness = (ordered[:, -2] - ordered[:, -1]).argsort().argsort() / len(x)
    wrong = np.random.default_rng(0).random(len(x)) < 0.05 * np.exp(2 * hardness)
    result = nf.detect(x, np.where(wrong, corrupt(truth, 1), truth))
    assert result.noise_rate == pytest.approx(wrong.mean(), abs=0.02)
    assert f1(result.flagged, wrong) > 0.95


def test_leaves_clean_labels_alone():
    assert nf.detect(*digits(0)[:2]).flagged.mean() < 0.003
    assert untouched(nf.detect(*blobs(0)[:2]))


@pytest.mark.parametrize("classes", [2, 3, 8])
@pytest.mark.parametrize("gap", [0.5, 1.0, 1.5, 2.0, 3.0])
def test_overlap_is_not_taken_for_noise(classes, gap):
    data = blobs(0, (2400 // classes,) * classes, gap=gap)
    assert nf.detect(data.x, data.given).flagged.mean() <= 0.05


def test_overlap_among_a_few_similar_classes_is_not_taken_for_peoples_errors():
    labels, flagged = np.arange(4000) % 10, []
    centres = np.eye(10)[labels] * np.where(labels < 4, 2, 20)[:, None]
    for rng in map(np.random.default_rng, range(5)):
        x = centres + rng.normal(size=(4000, 10)) * rng.lognormal(0, 0.5, (4000, 1))
        flagged.append(nf.detect(x, labels, embed=None).flagged.mean())
    assert np.mean(flagged) < 0.01


def test_leaves_overlap_alone_and_says_when_the_rate_is_uncertain():
    assert untouched(nf.detect(*blobs(0, (300,) * 8, gap=2)[:2]))
    with pytest.warns(UserWarning, match="overlap.*uncertain"):
        assert untouched(nf.detect(*blobs(0, (300,) * 8, gap=1)[:2]))


def test_flags_errors_even_where_classes_overlap():
    data = blobs(0.3, (300,) * 20, gap=2.5, width=20)
    result = nf.detect(data.x, data.given)
    assert data.wrong[result.flagged].mean() > 0.8
    assert result.flagged[data.wrong].mean() > 0.6


def test_a_sample_unlike_every_class_is_masked_only_if_in_doubt_and_never_relabeled():
    data = blobs()
    data.x[:2] = 60 * np.eye(8)[[0, 1]] + 40 * np.eye(8)[[6, 7]]
    data.given[:2] = 2, 1
    result = nf.detect(data.x, data.given)
    np.testing.assert_array_equal(result.keep[:2], [False, True])
    np.testing.assert_array_equal(result.labels[:2], [2, 1])
    np.testing.assert_array_equal(np.flatnonzero(result.outlier), [0, 1])


def test_a_rare_class_keeps_its_samples_under_noise():
    data = blobs(0.2, (1500, 500, 30), gap=6)
    result = nf.detect(data.x, data.given)
    rare = (data.truth == 2) & ~data.wrong
    assert (result.keep & (result.labels == 2))[rare].mean() > 0.9
    assert f1(result.flagged, data.wrong) > 0.98


def test_sparse_and_dense_noise_tables_agree(monkeypatch):
    data = blobs(0.2, (40,) * 30, width=30, pair=True)
    dense = nf.detect(data.x, data.given)
    monkeypatch.setattr(transitions, "MAX_DENSE_CLASSES", 0)
    np.testing.assert_array_equal(nf.detect(data.x, data.given).score, dense.score)
    assert f1(dense.flagged, data.wrong) > 0.97
