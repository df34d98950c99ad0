"""What labels mean, where only the features can tell: spellings of one class, and -1."""

from collections import defaultdict

import numpy as np
import torch
lazy from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
lazy from sklearn.ensemble import ExtraTreesClassifier
lazy from sklearn.model_selection import cross_val_predict

from noisyfilter.data.targets import UNLABELED, Classes, Targets
from noisyfilter.data.targets.classes import folded
from noisyfilter.embed import Embedding
from noisyfilter.methods.signal import beats_chance
from noisyfilter.runtime.distributed import Team

# Of each group that is compared.
SAMPLE_ROWS = 500
FOLDS = 5
MINUS_ONE = {
    True: "Took -1 for a class, since its samples differ from those of 0 and 1. If it means "
    "unlabeled, write None or -100 instead.",
    False: "Took -1 to mean unlabeled, since its samples look like those of 0 and 1. If it is a "
    "class, number the classes from 0.",
}


def settled(labels: Targets, embedding: Embedding | None) -> tuple[Targets, list[str]]:
    """The classes that the labels of all rows stand for, and notes on what changed."""
    if not isinstance(labels, Classes):
        return labels, []
    if labels.is_minus_one_unclear:
        is_class, notes = minus_one(labels, np.arange(len(labels)), embedding, Team())
        codes = np.array([0 if is_class else UNLABELED, 1, 2])
    else:
        codes, notes = _spellings(labels, embedding)
    if np.array_equal(codes, np.arange(len(codes))):
        return labels, []
    return labels.renumbered(codes), notes


def minus_one(
    labels: Targets, rows: np.ndarray, embedding: Embedding | None, team: Team
) -> tuple[bool, list[str]]:
    """Whether code 0 is a label. It may be -1 for unlabeled samples, which mix the classes."""
    if embedding is None or not (isinstance(labels, Classes) and labels.is_minus_one_unclear):
        return True, []
    is_class = team.lead(lambda: _is_no_mixture(embedding.features, labels.codes[rows]))
    return is_class, [MINUS_ONE[is_class]]


def _is_no_mixture(features: torch.Tensor, codes: np.ndarray) -> bool:
    unclear, *known = (_sample(features, codes == code) for code in range(3))
    if min(map(len, (unclear, *known))) < FOLDS:
        return False
    # The labelled samples are drawn in the mix that the unclear ones would have.
    labelled, numbers = np.vstack(known), np.repeat([0, 1], list(map(len, known)))
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(labelled, numbers)
    sides, other_sides = model.predict(unclear), model.predict(labelled)
    sizes = [min((sides == side).sum(), (other_sides == side).sum()) for side in (0, 1)]
    first, second = (
        np.vstack([group[side_of == side][: sizes[side]] for side in (0, 1)])
        for group, side_of in ((unclear, sides), (labelled, other_sides))
    )
    return _differ(first, second)


def _spellings(labels: Classes, embedding: Embedding | None) -> tuple[np.ndarray, list[str]]:
    """For each class, the commonest spelling that the features do not tell it apart from."""
    codes, groups = np.arange(len(labels.classes)), defaultdict(list)
    sizes = np.bincount(labels.codes[labels.codes != UNLABELED], minlength=len(codes))
    for code in np.argsort(-sizes, kind="stable").tolist():
        groups[folded(labels.names[code])].append(code)

    def differ(*pair: int) -> bool:
        if embedding is None:
            return False
        return _differ(*(_sample(embedding.features, labels.codes == code) for code in pair))

    merged = []
    for group in groups.values():
        distinct = group[:1]
        for code in group[1:]:
            codes[code] = next((other for other in distinct if not differ(code, other)), code)
            if codes[code] == code:
                distinct.append(code)
            else:
                merged.append(f"{labels.names[code]!r} as {labels.names[codes[code]]!r}")
    listed = ", ".join(merged[:10]) + " and more" * (len(merged) > 10)
    return codes, [f"Read {len(merged)} other spelling(s) as one class each: {listed}."]


def _sample(features: torch.Tensor, among: np.ndarray) -> np.ndarray:
    """Different rows in a random order. Copies would give themselves away across folds."""
    generator = np.random.default_rng(0)
    rows = torch.from_numpy(generator.permutation(np.flatnonzero(among))[:SAMPLE_ROWS])
    return generator.permutation(np.unique(features[rows].double().numpy(force=True), axis=0))


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    """A classifier two-sample test."""
    size = min(len(first), len(second))
    if size < FOLDS:
        return False
    rows, groups = np.vstack([first[:size], second[:size]]), np.repeat([0, 1], size)
    trees = ExtraTreesClassifier(32, min_samples_leaf=2, random_state=0)
    predicted = cross_val_predict(trees, rows, groups, cv=FOLDS)
    return beats_chance(torch.from_numpy(predicted), torch.from_numpy(groups))
