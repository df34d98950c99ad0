import numpy as np

import noisyfilter as nf
from helpers import corrupt


def test_the_cut_edge_test_with_hundreds_of_classes():
    rng, truth = np.random.default_rng(0), np.arange(2600) % 260
    x = 10 * rng.normal(size=(260, 8))[truth] + rng.normal(size=(2600, 8))
    given = corrupt(truth, 0.05)
    result = nf.detect(x, given, embed=None, method=nf.CutEdge(nf.KRNG(2)))
    assert result.score[given != truth].mean() > result.score[given == truth].mean()
