"""Targets: one protocol, and a class for each kind."""

from noisyfilter.data.targets.classes import UNLABELED, Classes
from noisyfilter.data.targets.contract import Targets

__all__ = ["UNLABELED", "Classes", "Targets"]
