"""A random forest's out-of-bag predictions. Trees find the few telling columns of a table."""

from typing import Any

import torch
lazy from sklearn.ensemble import RandomForestClassifier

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


class Forest:
    """The trees grow on the first of ``order``."""

    def __init__(self, features: torch.Tensor, labels: torch.Tensor, order: torch.Tensor) -> None:
        fitted, self._features, self._classes = order[:FIT_ROWS], features, int(labels.max()) + 1
        self._trees = grown(RandomForestClassifier, features[fitted], labels[fitted])
        self._places = order.argsort()

    def held_out(self, rows: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
        """The probabilities of these rows' candidate classes."""
        trees, probabilities = self._trees, self._features.new_empty(candidates.shape)
        width = self._features.shape[1]
        for tile in tiles(len(rows), width + 4 * self._classes, torch.device("cpu")):
            places = self._places[rows[tile]].cpu().numpy()
            votes = trees.oob_decision_function_[places.clip(max=FIT_ROWS - 1)]
            if (unseen := places >= FIT_ROWS).any():
                votes[unseen] = trees.predict_proba(
                    self._features[rows[tile]].cpu().numpy()[unseen]
                )
            every = probabilities.new_zeros(len(votes), self._classes)
            every[:, trees.classes_] = torch.as_tensor(votes).to(every)
            probabilities[tile] = every.gather(1, candidates[tile])
        return probabilities
