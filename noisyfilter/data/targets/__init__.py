"""Targets: one protocol, and a class for each kind."""

from noisyfilter.data.targets.classes import Classes
from noisyfilter.data.targets.contract import NO_ROW, UNLABELED, Name, Targets, as_text
from noisyfilter.data.targets.numbers import Numbers
from noisyfilter.data.targets.reading import FORMS, check_task, read_targets
from noisyfilter.data.targets.tags import Tags

__all__ = [
    "FORMS",
    "NO_ROW",
    "UNLABELED",
    "Classes",
    "Name",
    "Numbers",
    "Tags",
    "Targets",
    "as_text",
    "check_task",
    "read_targets",
]
