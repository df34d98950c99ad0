"""Labels whose meaning only the features can tell."""

import numpy as np
import pytest

import noisyfilter as nf
from helpers import assert_obeys, blobs, served


def test_spellings_are_one_class_unless_the_features_tell_them_apart(tmp_path):
    data, rng = blobs(0.1, (200,) * 3), np.random.default_rng(0)
    names = np.array(["cat", "a", "A"], object)
    labels = names[data.given]
    labels[data.given == 0] = rng.choice([" Cat", "cat", "cat", "CAT"], (data.given == 0).sum())
    with pytest.warns(UserWarning, match="2 other spelling") as caught:
        result = nf.detect(data.x, labels)
    assert len(caught) == 1
    result.save(tmp_path / "result")
    for each in (result, nf.Result.load(tmp_path / "result")):
        assert sorted(each.classes) == ["A", "a", "cat"]
        np.testing.assert_array_equal(each.flagged, data.wrong)
        np.testing.assert_array_equal(each.labels, names[data.truth])
        np.testing.assert_array_equal(each.to_pandas()["given"], labels)


def test_minus_one_is_a_class_if_its_samples_differ():
    data = blobs()
    with pytest.warns(UserWarning, match="Took -1 for a class") as caught:
        np.testing.assert_array_equal(nf.detect(data.x, data.given - 1).labels, data.truth - 1)
    assert len(caught) == 1
    loader = data._replace(given=data.given - 1).loader()
    cleaner = nf.NoiseFilter(loader)
    cleaner.step(0)
    np.testing.assert_array_equal(cleaner.result.labels, data.truth - 1)
    assert_obeys(cleaner.result, *served(loader))


@pytest.mark.parametrize("shares", [(0.3, 0.3), (0.6, 0.05)])
def test_minus_one_is_unlabeled_if_its_samples_are_a_mix_of_the_classes(shares):
    data = blobs(sizes=(300, 300))
    blank = np.random.default_rng(0).random(600) < np.array(shares)[data.truth]
    labels, expected = np.where(blank, -1, data.given), np.where(blank, -1, data.truth)
    with pytest.warns(UserWarning, match="Took -1 to mean unlabeled"):
        result = nf.detect(data.x, labels)
    assert result.classes.tolist() == [0, 1]
    cleaner = nf.NoiseFilter(data._replace(given=labels).loader())
    cleaner.step(0)
    by_model = nf.detect(None, labels, pred_probs=0.05 + 0.9 * np.eye(2)[data.truth])
    for each in (result, cleaner.result, by_model):
        np.testing.assert_array_equal(each.judged, ~blank)
        np.testing.assert_array_equal(each.suggested, expected)
