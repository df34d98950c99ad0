"""Embedded samples, with their neighbours found on demand."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import frexp
from typing import Any

import numpy as np
import torch

from noisyfilter.runtime.devices import largest_magnitude, lookup, take, tiles
from noisyfilter.runtime.distributed import Team
from noisyfilter.runtime.isolation import shuffled_rows
from noisyfilter.search import faiss
from noisyfilter.search.cells import Cells, SpotCheck, plan_cells
from noisyfilter.search.contract import Backend, Neighbours
from noisyfilter.search.tiled import TiledTorch

BACKENDS = ("auto", "faiss-cpu", "faiss-gpu", "torch")
# Search is exact up to this many rows.
EXACT_ROWS = {"cpu": 10_000, "cuda": 200_000}
QUERIES_PER_STEP = 8192
# A spot check searches for so many rows, and beyond their k nearest for others about as near.
SPOT_ROWS, SPOT_BREADTH = 128, 4

# Groups of queries; and from a group's number to the rows to search, with their features.
type _Plan = tuple[tuple[torch.Tensor, ...], Callable[[int], tuple[torch.Tensor, torch.Tensor]]]


def choose_backend(search: str, device: torch.device) -> Backend:
    if search not in BACKENDS:
        raise ValueError(f"search must be one of {BACKENDS}, got {search!r}.")
    if search == "auto":
        # On macOS, FAISS and torch each bring an OpenMP runtime, and the two can crash together.
        library = None if sys.platform == "darwin" else faiss.installed()
        if library and device.type == "cpu":
            search = "faiss-cpu"
        elif library and device.type == "cuda" and library.get_num_gpus():
            search = "faiss-gpu"
    if search == "faiss-gpu":
        faiss.check_sees_a_gpu()
        # A stage that has no room on the GPU runs on the CPU, and so does its search.
        return faiss.FaissGpu(device) if device.type == "cuda" else faiss.FaissCpu()
    return faiss.FaissCpu() if search == "faiss-cpu" else TiledTorch()


@dataclass(eq=False)
class Space:
    """What a graph or a method is given: ``features`` (n, d), near the origin, on one device."""

    features: torch.Tensor
    backend: Backend
    seed: int = 0
    team: Team = field(default_factory=Team)
    # Whether the features are a table's own columns, on which trees can split.
    tabular: bool = False
    # Whether samples with equal features are copies. Those with equal probabilities are not.
    shows_copies: bool = True
    # What a distance of 1 here is in the embedder's own units.
    unit: float = 1.0
    found: Neighbours | None = field(default=None, init=False, repr=False)
    _cells: Cells | None = field(default=None, init=False, repr=False)
    _spot: SpotCheck | None = field(default=None, init=False, repr=False)

    @classmethod
    def of(cls, features: Any, search: str = "auto", seed: int = 0) -> Space:
        """A space from an array or tensor with one row a sample."""
        if isinstance(features, Space):
            return features
        if not isinstance(features, torch.Tensor):
            features = torch.from_numpy(np.array(features, np.float64))
        if features.ndim != 2 or not features.isfinite().all():
            raise ValueError(
                "features must be a matrix without NaN or infinity, one row a sample; got the "
                f"shape {tuple(features.shape)} with {(~features.isfinite()).sum()} such values."
            )
        features = features.detach()
        features = features if features.dtype == torch.float64 else features.float()
        features = features.clone(memory_format=torch.contiguous_format)
        unit = normalise_(features) if len(features) else 1.0
        return cls(features.float(), choose_backend(search, features.device), seed, unit=unit)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def device(self) -> torch.device:
        return self.features.device

    @property
    def recall(self) -> float | None:
        """Of the approximate search, once one has run."""
        return None if self._cells is None else self._cells.recall

    def subset(self, rows: torch.Tensor, k: int = 0) -> Space:
        """These rows alone. With ``k``, that many neighbours are taken from the lists at hand."""
        part = replace(self, features=take(self.features, rows))
        if self.found is None or not 0 < k < min(len(rows), self.found.ids.shape[1]):
            return part
        places = torch.full((len(self),), -1, device=self.device)
        places[rows] = torch.arange(len(rows), device=self.device)
        ids, distances = places.new_empty(len(rows), k), self.features.new_empty(len(rows), k)
        for tile in tiles(len(rows), 8 * self.found.ids.shape[1], self.device):
            kept = places[self.found.ids[rows[tile]]]
            order = (kept < 0).byte().argsort(dim=1, stable=True)[:, :k]
            ids[tile] = kept.gather(1, order)
            distances[tile] = self.found.distances[rows[tile]].gather(1, order)
        short = (ids[:, -1] < 0).nonzero()[:, 0]
        if len(short) * len(rows) <= EXACT_ROWS["cpu"] ** 2:  # Else a new search costs less.
            if len(short):
                nearest = self.backend.search(part.features[short], part.features, k + 1)[1]
                ids[short], distances[short] = part._measured(short, without_own(nearest, short))
            part.found = Neighbours(ids, distances)
        return part

    def neighbours(self, k: int) -> Neighbours:
        """The ``min(k, n - 1)`` nearest other samples of each sample."""
        k = max(min(k, len(self) - 1), 0)
        if self.found is None or self.found.ids.shape[1] < k:
            self.found = self.neighbours_of(torch.arange(len(self), device=self.device), k)
        return Neighbours(self.found.ids[:, :k], self.found.distances[:, :k])

    def neighbours_of(self, rows: torch.Tensor, k: int) -> Neighbours:
        """The ``k`` nearest other samples of these alone. Every rank must name the same ones."""
        if self.found is not None and self.found.ids.shape[1] >= k:
            return Neighbours(*(part[rows, :k] for part in self.found))
        if k == 0:
            return Neighbours(rows.new_empty(len(rows), 0), self.features[rows, :0])
        return self._measured(rows, self.nearest(rows, k))

    def spot_check(self, k: int) -> SpotCheck:
        """Some random rows with their exact neighbours, of which there are at least ``k``."""
        width = min(SPOT_BREADTH * k, len(self) - 1)
        if self._spot is None or self._spot.found.ids.shape[1] < width:
            # The first rows in this order seed the cells.
            rows = shuffled_rows(len(self), self.seed, self.device)[-SPOT_ROWS:]
            nearest = self._searched(rows, width, self._exact_plan(len(rows)))
            self._spot = SpotCheck(rows, self._measured(rows, nearest))
        return self._spot

    def nearest(self, rows: torch.Tensor, k: int) -> torch.Tensor:
        """Their ids alone, in an order that rounding may blur among very near ones."""
        k = min(k, len(self) - 1)
        if len(self) > max(EXACT_ROWS.get(self.device.type, EXACT_ROWS["cpu"]), 16 * k):
            return self._searched(rows, k, self._cell_plan(rows, k))
        # Rows come sorted along a direction. Met in that order, each would beat the last.
        order = shuffled_rows(len(self), self.seed, self.device)
        if len(rows) < len(self) or self.team.size > 1:
            return self._searched(rows, k, self._exact_plan(len(rows), order))
        nearest = self.backend.search_among(take(self.features, order), k + 1)
        return without_own(lookup(order, take(nearest, order.argsort()[rows])), rows)

    def _searched(self, rows: torch.Tensor, k: int, plan: _Plan) -> torch.Tensor:
        groups, bases = plan
        mine, ids = self.team.share(range(len(groups))), rows.new_empty(len(rows), k + 1)

        def search(part: int) -> None:
            if len(places := groups[mine[part]]):
                (candidates, base), queries = bases(mine[part]), take(self.features, rows[places])
                nearest = self.backend.search(queries, base, k + 1)[1]
                ids.index_copy_(0, places, lookup(candidates, nearest))

        self.backend.run_all(search, [len(groups[group]) for group in mine])
        if self.team.size > 1:
            part = torch.cat([ids[groups[group]] for group in mine]) if mine else None
            ids[torch.cat(groups)] = self.team.gather(part, self.device)
        for tile in tiles(len(rows), 8 * k, self.device):
            ids[tile, :k] = without_own(ids[tile], rows[tile])
        return ids[:, :k]

    def _exact_plan(self, queries: int, order: torch.Tensor | None = None) -> _Plan:
        pieces = self.team.size * -(-queries // QUERIES_PER_STEP)
        base = torch.arange(len(self), device=self.device), self.features
        if order is not None:
            base = order, take(self.features, order)
        return torch.arange(queries, device=self.device).tensor_split(pieces), lambda _: base

    def _cell_plan(self, rows: torch.Tensor, k: int) -> _Plan:
        strict = len(rows) == len(self)  # Some rows' neighbours only vote; all rows' make a graph.
        if self._cells is None or self._cells.k < k or self._cells.strict < strict:
            spot = self.spot_check(k)
            self._cells = self.team.lead(
                lambda: plan_cells(self.features, k, spot, self.backend, self.seed, strict)
            )
        cells = self._cells
        members = cells.rows.to(self.device).split(cells.sizes)
        cell_of, places = cells.cell_of.to(self.device)[rows].sort(stable=True)

        def base(group: int) -> tuple[torch.Tensor, torch.Tensor]:
            candidates = torch.cat([members[cell] for cell in cells.probes[group]])
            return candidates, take(self.features, candidates)

        return places.split(torch.bincount(cell_of).tolist()), base

    def _measured(self, rows: torch.Tensor, ids: torch.Tensor) -> Neighbours:
        distances = self.features.new_empty(ids.shape)
        for tile in tiles(len(rows), 8 * ids.shape[1] + self.features.shape[1], self.device):
            queries = take(self.features, rows[tile])
            lengths = self.backend.distances(queries, self.features, ids[tile])
            distances[tile], order = lengths.sort(dim=1, stable=True)
            ids[tile] = ids[tile].gather(1, order)
        return Neighbours(ids, distances)


def middle(features: torch.Tensor) -> torch.Tensor:
    """A central point made of the data's own values, so that whole numbers and ties survive."""
    return features[:: max(1, len(features) // 128)].cpu().median(dim=0).values.to(features.device)


def normalise_(features: torch.Tensor) -> float:
    """Centre in place, and rescale if squares would leave float32's range. Returns the unit."""
    features -= middle(features)
    exponent = frexp(largest_magnitude(features))[1]
    if abs(exponent) < 30:
        return 1.0
    features /= 2.0**exponent
    return float(2.0**exponent)


def without_own(ids: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    """Drop each row's own id. Among copies it may not be first, or not there at all."""
    seen_own = (ids[:, :-1] == own[:, None]).cumsum(dim=1) > 0
    return torch.where(seen_own, ids[:, 1:], ids[:, :-1])
