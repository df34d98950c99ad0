"""cleanlab, set up as well as a careful user would."""

import contextlib
import io
import warnings

import numpy as np
from cleanlab import Datalab
from cleanlab.filter import find_label_issues
from cleanlab.multilabel_classification import filter as tag_filter
from cleanlab.multilabel_classification import rank as tag_rank
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize


def hand_scaled(x: np.ndarray) -> np.ndarray:
    """Standardise a table; give pixels, counts and embeddings unit length, then 128 components."""
    x = x.reshape(len(x), -1).astype(np.float32)
    if x.shape[1] <= 128:
        return StandardScaler().fit_transform(x)
    reduced = PCA(128, random_state=0).fit_transform(normalize(x))
    return reduced / reduced[:, 0].std()


def setups(features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Flags from a 10-neighbour vote, five-fold logistic regression, and their mean."""
    classes, codes = np.unique(labels, return_inverse=True)
    neighbours = NearestNeighbors(n_neighbors=10).fit(features).kneighbors(return_distance=False)
    vote = np.eye(len(classes))[codes[neighbours]].mean(axis=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = LogisticRegression(max_iter=200)
        linear = cross_val_predict(model, features, codes, cv=5, method="predict_proba")
        probabilities = {"vote": vote, "linear": linear, "mean": (vote + linear) / 2}
        return {name: find_label_issues(codes, p, n_jobs=1) for name, p in probabilities.items()}


def cross_validated(x: np.ndarray, given: np.ndarray, task: str) -> np.ndarray:
    """Five-fold predictions: of logistic regression for tags; for numbers, of a linear or a
    boosted model, whichever predicts a held-out fifth better.
    """
    features = hand_scaled(x)
    if task == "multilabel":
        model = OneVsRestClassifier(LogisticRegression(max_iter=200))
        return cross_val_predict(model, features, given, cv=5, method="predict_proba")
    held_out = np.arange(len(given)) % 5 == 0

    def error(model: LinearRegression) -> float:
        model.fit(features[~held_out], given[~held_out])
        return np.abs(model.predict(features[held_out]) - given[held_out]).mean()

    model = min(LinearRegression(), HistGradientBoostingRegressor(random_state=0), key=error)
    return cross_val_predict(model, features, given, cv=KFold(5, shuffle=True, random_state=0))


def other_targets(x: np.ndarray, given: np.ndarray, task: str) -> tuple[np.ndarray, np.ndarray]:
    """Flags, and scores that are higher for suspects."""
    predicted = cross_validated(x, given, task)
    if task == "multilabel":
        lists = [np.flatnonzero(row).tolist() for row in given]
        flagged = tag_filter.find_label_issues(lists, predicted, n_jobs=1)
        return flagged, -tag_rank.get_label_quality_scores(lists, predicted)
    with contextlib.redirect_stdout(io.StringIO()):
        lab = Datalab({"label": given.astype(float)}, task="regression", label_name="label")
        lab.find_issues(pred_probs=predicted, issue_types={"label": {}})
    issues = lab.get_issues("label")
    return issues["is_label_issue"].to_numpy(), -issues["label_score"].to_numpy()


def datalab(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Flags from Datalab's label check."""
    with contextlib.redirect_stdout(io.StringIO()):
        lab = Datalab({"label": labels}, label_name="label")
        lab.find_issues(features=features, issue_types={"label": {}})
    return lab.get_issues("label")["is_label_issue"].to_numpy()
