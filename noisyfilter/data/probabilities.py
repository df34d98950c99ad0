"""Reading the class probabilities that a user's own model predicted."""

from typing import Any

import numpy as np

from noisyfilter.data.targets import Classes
from noisyfilter.data.tensors import as_tensor

# Wide enough for probabilities that were rounded, or computed in half precision.
SUM_TOLERANCE = 0.05


def read_pred_probs(pred_probs: Any, labels: Classes) -> np.ndarray:
    """(samples, classes) in float32, with a column for each of ``labels.classes``."""
    matrix, classes = as_tensor(pred_probs).float().cpu().numpy(), labels.classes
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
    return matrix[:, columns]
