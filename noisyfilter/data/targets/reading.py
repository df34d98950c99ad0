"""Telling which kind of target the user's labels are."""

from itertools import islice
from typing import Any

import numpy as np
lazy import scipy.sparse

from noisyfilter.data.targets.arrays import COLLECTIONS, as_array, is_absent, is_column, is_number
from noisyfilter.data.targets.classes import Classes, are_distributions
from noisyfilter.data.targets.contract import Targets
from noisyfilter.data.targets.delimited import find_style
from noisyfilter.data.targets.hot_tags import HotTags, two_levels
from noisyfilter.data.targets.listed_tags import ListedTags
from noisyfilter.data.targets.numbers import Numbers
from noisyfilter.data.targets.tags import Tags
from noisyfilter.runtime.checks import TASKS

# By the names that saved results know them by.
FORMS: dict[str, type[Targets]] = {
    "classes": Classes,
    "multi-hot": HotTags,
    "listed tags": ListedTags,
    "numbers": Numbers,
}


def check_task(task: str) -> None:
    if task not in TASKS:
        raise ValueError(f"task must be one of {TASKS}, got {task!r}.")


def read_targets(labels: Any, task: str = "auto") -> Targets:
    given = as_array(labels)
    kind = _task_of(given) if task == "auto" else task
    if kind != Tags.task:
        return Classes.read(given) if kind == Classes.task else Numbers.read(given)
    if (levels := two_levels(given)) is None:
        listed = ListedTags(given.copy())
        are_lists = all(isinstance(row, list | tuple) for row in islice(labels, 1))
        listed.is_unclear = task == "auto" and given.dtype.kind in "iuf" and not are_lists
        return listed
    tags = HotTags.of(given, levels)
    if hasattr(labels, "columns"):
        tags.classes = np.array(list(map(str, labels.columns)))
    return tags


def _task_of(given: Any) -> str:
    if scipy.sparse.issparse(given):
        return Tags.task
    if is_column(given):
        return _task_of_column(given.reshape(len(given)))
    if given.ndim != 2:
        return Classes.task
    if (levels := two_levels(given)) is not None:
        several = np.count_nonzero(given == levels[1], axis=1).max(initial=0) > 1
        return Tags.task if several else Classes.task
    if given.dtype.kind == "f" and are_distributions(given):
        return Classes.task
    return Numbers.task if _has_fractions(given) else Tags.task


def _task_of_column(column: np.ndarray) -> str:
    if column.dtype.kind not in "OU":
        return Numbers.task if _has_fractions(column) else Classes.task
    entries = column.tolist()
    kinds = set(map(type, entries))
    if any(issubclass(kind, COLLECTIONS) for kind in kinds):
        return Tags.task
    if kinds & {str, np.str_}:
        texts = [text.strip() for text in entries if isinstance(text, str)]
        return Tags.task if find_style(texts, expected=False) else Classes.task
    numbers = np.array([v for v in entries if is_number(v) and not is_absent(v)], float)
    return Numbers.task if _has_fractions(numbers) else Classes.task


def _has_fractions(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and bool((array != array.round())[array == array].any())
