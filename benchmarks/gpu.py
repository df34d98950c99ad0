"""On a CUDA device: agreement with the CPU, and each stage's time beside its floor.

The floor is the stage's arithmetic at the rate of a large matrix product on the same device.
"""

import argparse
import logging
import time
from contextlib import ExitStack
from unittest.mock import patch

import torch

import noisyfilter as nf
from data import clusters, corrupt, f1, table
from noisyfilter import pipeline
from noisyfilter.decide import judging
from noisyfilter.embed import probe
from noisyfilter.methods import noise_model
from noisyfilter.search import cells, space

STAGES = {
    "embed": (pipeline.Pipeline, "embed"),
    "order": (judging, "arrange"),
    "search": (space.Space, "neighbours_of"),
    "evidence": (noise_model.posterior, "gather_evidence"),
}


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def flops(device: torch.device) -> float:
    matrix = torch.randn(4096, 4096, device=device)
    matrix @ matrix
    started = now(device)
    matrix @ matrix
    return 2 * 4096**3 / (now(device) - started)


def stage_times(x, given, device: torch.device) -> tuple[dict[str, float], nf.Result]:
    seconds, running = dict.fromkeys(STAGES, 0.0), []

    def clocked(name, function):
        def call(*arguments):
            running.append(now(device))
            outcome = function(*arguments)
            started = running.pop()
            seconds[name] += 0 if running else now(device) - started  # The outermost stage pays.
            return outcome

        return call

    with ExitStack() as stack:
        for name, (owner, attribute) in STAGES.items():
            stack.enter_context(
                patch.object(owner, attribute, clocked(name, getattr(owner, attribute)))
            )
        started = now(device)
        result = nf.detect(x, given, device=device)
        total = now(device) - started
    return {**seconds, "the rest": total - sum(seconds.values()), "total": total}, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    options = parser.parse_args()
    logging.getLogger("noisyfilter").setLevel(logging.WARNING)
    device, rate = options.device, flops(options.device)

    x, truth = clusters(50_000 // options.shrink, 128, 10)
    given = corrupt(truth, "sym", 0.15)
    for method in ("auto", "krng", "srng", "dbscan"):
        there, here = (nf.detect(x, given, method=method, device=d) for d in (device, "cpu"))
        same = (there.keep == here.keep) & (there.labels == here.labels)
        print(f"{method}: {there.search} agrees with the CPU on {same.mean():.2%}")

    for rows, width in ((1_000_000, 128), (1_280_000, 768)):
        rows, kept = rows // options.shrink, min(width, 256)
        x, truth = clusters(rows, width, 1000)
        given = corrupt(truth, "sym", 0.15)
        seconds, result = stage_times(x, given, device)
        work = {
            "embed": 2 * rows * width * (kept if kept < width else 1),
            "order": 2 * rows * kept,
            "search": 2 * rows * kept * (rows**0.5 + cells.MIN_CANDIDATES),
            "evidence": 2 * rows * probe.MAX_LANDMARKS * (kept + 1000),
        }
        print(f"\n{rows:,} x {width}, {result.search}, F1 {f1(result.flagged, given != truth):.3f}")
        lines = (
            [name, s, work[name] / rate if name in work else ""] for name, s in seconds.items()
        )
        table(["Stage", "Seconds", "Floor"], lines)


if __name__ == "__main__":
    main()
