"""Neighbourhood graphs, on one lune kernel."""

from typing import Protocol

import scipy.sparse

from noisyfilter.graphs.krng import KRNG
from noisyfilter.graphs.srng import SRNG
from noisyfilter.search import Space

__all__ = ["KRNG", "SRNG", "Graph"]


class Graph(Protocol):
    def build(self, features: Space) -> scipy.sparse.csr_array:
        """A symmetric (n, n) array of positive edge lengths."""
