"""What each part of the default is worth: half of the panel, with that part switched off."""

from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import noisyfilter as nf
from data import arguments, clusters, corrupt, f1, load, table
from noisyfilter.embed import preparing, views
from noisyfilter.methods.noise_model import averaging, evidence, flagging, posterior, processes
from noisyfilter.methods.noise_model.processes import Kind
from panel import NOISES
from timing import quiet


def without_source(place: int):
    """The sources are the votes, the probe, the discriminant and, for tables, the forest."""
    weigh = evidence._source_weights

    def silenced(sources, *rest):
        kept = torch.arange(sources.shape[1]) != place
        return sources.new_zeros(len(kept)).masked_scatter_(kept, weigh(sources[:, kept], *rest))

    return patch.object(evidence, "_source_weights", silenced)


def without_process(kind: Kind):
    def others(*arguments):
        return [each for each in processes.noise_processes(*arguments) if each.kind is not kind]

    return patch.object(posterior, "noise_processes", others)


def plainest_view():
    return patch.object(preparing, "candidate_views", lambda *a: [next(views.candidate_views(*a))])


VARIANTS = {
    "Everything": nullcontext,
    "No choice of view": plainest_view,
    "No votes": lambda: without_source(0),
    "No probe": lambda: without_source(1),
    "No discriminant": lambda: without_source(2),
    "No forest": lambda: without_source(3),
    "No pairwise process": lambda: without_process(Kind.PAIRWISE),
    "No one-way process": lambda: without_process(Kind.ONE_WAY),
    "No human process": lambda: without_process(Kind.HUMAN),
    "No preference for separation": lambda: patch.object(
        averaging, "_separation_gain", lambda overlap, count: 0 * overlap
    ),
    "No limit on flags": lambda: patch.object(flagging, "ALLOWANCE", 1.0),
}


def run(root: Path, title: str) -> list[object]:
    figures = {name: [] for name in NOISES}
    with VARIANTS[title]():
        for path in sorted(root.glob("panel/*.npz"))[::2]:
            x, truth = (np.load(path)[name] for name in "xy")
            for name, (kind, share) in NOISES.items():
                if kind == "sym" or len(np.unique(truth)) > 2:
                    given = corrupt(truth, kind, share)
                    flagged = nf.detect(x, given).flagged
                    figures[name].append(f1(flagged, given != truth) if share else flagged.mean())
        others = [f1(nf.detect(x, given).flagged, given != y) for x, given, y in other_cells(root)]
    return [title, *(float(np.mean(cells)) for cells in figures.values()), *others]


def other_cells(root: Path):
    cifar = np.load(root / "cifar10_dinov2.npz")
    yield [cifar[name][:10_000] for name in ("x", "worst", "y")]
    x, truth = clusters(20_000, 32, 500)
    yield x, corrupt(truth, "sym", 0.15), truth
    x, truth = load(root, "spambase")
    yield x, np.where(truth == truth.min(), corrupt(truth, "sym", 0.3), truth), truth


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    quiet()
    head = ["", *NOISES, "CIFAR-10N worst", "500 classes", "Spam, one way"]
    table(head, (run(options.data, title) for title in VARIANTS))
