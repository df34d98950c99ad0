"""Nearest neighbours: one contract, and a file for each back end."""

from noisyfilter.search.contract import Neighbours
from noisyfilter.search.space import Space, choose_backend

__all__ = ["Neighbours", "Space", "choose_backend"]
