"""Reading the class probabilities that a user's own model predicted."""

from typing import Any

import numpy as np

from noisyfilter.data.targets import UNLABELED, Classes, Targets
from noisyfilter.data.targets.classes import SUM_TOLERANCE
from noisyfilter.data.tensors import as_tensor


def read_pred_probs(pred_probs: Any, labels: Targets) -> tuple[np.ndarray, Classes]:
    """(samples, classes) in float32, and the labels whose classes its columns are."""
    if not isinstance(labels, Classes):
        raise ValueError(f"pred_probs needs classes, and these labels are task={labels.task!r}.")
    matrix = as_tensor(pred_probs).float().cpu().numpy()
    if labels.is_minus_one_unclear and matrix.shape[1:] == (2,):
        labels = labels.renumbered(np.array([UNLABELED, 0, 1]))
    classes = labels.classes
    columns = np.arange(len(classes))
    # Class ids name their own columns, even if some class has no sample.
    if matrix.ndim == 2 and classes.dtype.kind in "iu" and matrix.shape[1] > len(classes):
        columns = classes if classes.min(initial=0) >= 0 else columns[:0]
    elif matrix.shape[1:] != (len(classes),):
        columns = columns[:0]
    if not len(columns) or len(matrix) != len(labels) or columns.max() >= matrix.shape[1]:
        raise ValueError(
            f"pred_probs must have a row for each sample and a column for each class, "
            f"{(len(labels), len(classes))}; got {matrix.shape}."
        )
    valid = (matrix >= 0).all(axis=1) & (np.abs(matrix.sum(axis=1) - 1) < SUM_TOLERANCE)
    if not valid.all():
        row = int(valid.argmin())
        raise ValueError(
            "pred_probs must hold probabilities that sum to 1 in each row (apply a softmax to "
            f"logits); row {row} is {matrix[row]}."
        )
    return matrix[:, columns], labels


def regrouped(pred_probs: np.ndarray, before: Targets, after: Targets) -> np.ndarray:
    """With the columns of merged classes added up, and those of unlabeled ones left out."""
    if not isinstance(before, Classes) or len(before.classes) == len(after.classes):
        return pred_probs
    merged = pred_probs @ (after.codes[before.exemplars, None] == np.arange(len(after.classes)))
    return merged / merged.sum(axis=1, keepdims=True).clip(min=1e-12)
