"""A random forest's out-of-bag predictions. Trees find the few telling columns of a table."""

from typing import Any

import torch

from noisyfilter.runtime.devices import tiles

TREES, FIT_ROWS = 64, 8192
# Small bags leave many trees out of bag for each row, and large leaves outvote wrong labels.
BAG_SHARE, LEAF_ROWS = 0.4, 4
# Each leaf stores every class, and a bag needs several rows of each.
MAX_CLASSES = 100


def grown(kind: Any, features: torch.Tensor, targets: torch.Tensor) -> Any:
    """A scikit-learn forest of this ``kind``, with its out-of-bag predictions."""
    width = features.shape[1]
    trees = kind(
        TREES,
        min_samples_leaf=LEAF_ROWS,
        max_features=max(1, min(width // 3, round(1.5 * width**0.5))),
        max_samples=max(2, round(BAG_SHARE * len(features))),
        oob_score=lambda *_: 0.0,
        n_jobs=torch.get_num_threads(),
        random_state=0,
    ).fit(features.cpu().numpy(), targets.cpu().numpy())
    return trees.set_params(n_jobs=1)  # Threads would add the trees' votes up in any order.


def forest(
    features: torch.Tensor, labels: torch.Tensor, candidates: torch.Tensor, order: torch.Tensor
) -> torch.Tensor:
    """The probabilities of each sample's candidates. The trees grow on the first of ``order``."""
    from sklearn.ensemble import RandomForestClassifier  # Half a second that only tables pay.

    fitted, rest, width = order[:FIT_ROWS], order[FIT_ROWS:], features.shape[1]
    trees = grown(RandomForestClassifier, features[fitted], labels[fitted])
    probabilities, classes = features.new_empty(candidates.shape), int(labels.max()) + 1

    def record(rows: torch.Tensor, votes: object) -> None:
        every = features.new_zeros(len(rows), classes)
        every[:, trees.classes_] = torch.as_tensor(votes).to(every)
        probabilities[rows] = every.gather(1, candidates[rows])

    record(fitted, trees.oob_decision_function_)
    for tile in tiles(len(rest), width + 4 * classes, torch.device("cpu")):
        record(rest[tile], trees.predict_proba(features[rest[tile]].cpu().numpy()))
    return probabilities
