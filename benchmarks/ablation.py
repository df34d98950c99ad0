"""What each part of the default is worth: the same cells with that part switched off."""

import logging
import time
import warnings
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import torch

import noisyfilter as nf
from data import arguments, f1, given_labels, load, table
from noisyfilter.embed import preparing, views
from noisyfilter.methods.noise_model import anchors, evidence, transitions, weighing

ROWS = 20_000
INJECTED = [
    (name, noise)
    for name in ("fashion", "cifar10_dinov2", "cnae9", "letter", "spambase")
    for noise in ("sym15", "pair30")
]
CELLS = [*INJECTED, ("cifar10_dinov2", "aggre"), ("cifar10_dinov2", "worst"), ("yeast", "clean")]


def only(sources: slice):
    """Silence the other sources of evidence."""
    gather = evidence.Witnesses.evidence

    def silenced(self, *arguments):
        candidates, values = gather(self, *arguments)
        kept = torch.zeros_like(values)
        kept[..., sources] = values[..., sources]
        return evidence.Evidence(candidates, kept)

    return patch.object(evidence.Witnesses, "evidence", silenced)


def on_the_krng():
    """Let only the neighbours that the k-RNG joins vote, nearest first."""
    start = evidence.Witnesses.__init__

    def start_on_graph(self, space, classes, *landmarks):
        start(self, space, classes, *landmarks)
        if not landmarks:  # The choice of view stays as it is.
            graph = nf.KRNG().build(space)
            for row in range(len(space)):
                edges = slice(*graph.indptr[row : row + 2])
                nearest = graph.indices[edges][graph.data[edges].argsort()]
                self._ids[row] = torch.from_numpy(np.resize(nearest, self._ids.shape[1]))

    return patch.object(evidence.Witnesses, "__init__", start_on_graph)


def uniform_noise():
    def estimate(true, given, weights, prior):
        rate = (weights * (true != given)).sum() / weights.sum()
        return transitions.uniform_transitions(float(rate), prior)

    return patch.object(anchors, "estimate_transitions", estimate)


def plainest_view():
    return patch.object(preparing, "candidate_views", lambda *a: [next(views.candidate_views(*a))])


VARIANTS = {
    "Everything": nullcontext,
    "No choice of view": plainest_view,
    "No probe": lambda: only(slice(-1)),
    "No votes": lambda: only(slice(-1, None)),
    "Votes on the k-RNG": on_the_krng,
    "Uniform noise only": uniform_noise,
    "No growth with hardness": lambda: patch.object(anchors, "SIGNIFICANT_GAIN", np.inf),
    "No relearning": lambda: patch.object(weighing, "MAX_ROUNDS", 0),
    "No holding back": lambda: patch.object(weighing, "TRUSTED", -np.inf),
}


def run(root, title: str) -> list[object]:
    figures, seconds = [], 0.0
    for name, noise in CELLS:
        x, truth = (array[:ROWS] for array in load(root, name))
        given, started = given_labels(root, name, truth, noise), time.perf_counter()
        with VARIANTS[title]():
            flagged = nf.detect(x, given).flagged
        seconds += time.perf_counter() - started
        figures.append(flagged.mean() if noise == "clean" else f1(flagged, given != truth))
    uniform, pairs = np.reshape(figures[: len(INJECTED)], (-1, 2)).mean(axis=0)
    return [title, uniform, pairs, *figures[len(INJECTED) :], f"{seconds:.0f}"]


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    logging.getLogger("noisyfilter").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", "noisyfilter")
    head = ["", "Uniform 15%", "Pairs 30%", "aggre", "worst", "Clean yeast flagged", "Seconds"]
    table(head, (run(options.data, title) for title in VARIANTS))
