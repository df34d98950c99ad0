"""From raw numbers to compact features, by the view that predicts the labels best."""

from collections.abc import Callable

import torch

from noisyfilter.embed.contract import Pass
from noisyfilter.embed.pca import Projection, principal_axes
from noisyfilter.embed.scoring import ScoringSet, best_of
from noisyfilter.embed.views import View, candidate_views, spread_of
from noisyfilter.runtime.devices import take, with_room

SAMPLE_ROWS, SCORING_ROWS = 6144, 2560
COMPONENTS, MANY_CLASSES = 128, 100

type Transform = Callable[[torch.Tensor], torch.Tensor]


def scoring_set(job: Pass) -> ScoringSet:
    """Its rows are positions in ``job.sample(SAMPLE_ROWS)``."""
    targets = job.samples.given(job.rows[job.sample(SAMPLE_ROWS)])
    return ScoringSet.pick(targets, SCORING_ROWS, job.search, job.seed)


def prepare(job: Pass, sample: torch.Tensor) -> View:
    """Choose and fit a view on ``sample``: the numbers of the rows ``job.sample(SAMPLE_ROWS)``."""
    scoring, views = scoring_set(job), list(candidate_views(sample, _device(job)))

    def score(view: View) -> float:
        matrix = view.apply(take(sample, scoring.rows.to(sample.device)))
        return scoring.score(_projection(matrix, scoring)(matrix) if matrix.is_sparse else matrix)

    def choose() -> int:
        return best_of([score(view) for view in views], len(scoring.rows))

    view = views[job.samples.team.lead(choose) if len(views) > 1 and scoring.usable else 0]
    return View(view.name, _compacted(job, view.apply, sample))


def blend(
    job: Pass, taps: list[torch.Tensor], says: torch.Tensor | None
) -> tuple[Transform, torch.Tensor]:
    """For a network's activations side by side; and the say that each of ``taps`` has in it.

    Unless ``says`` are given, a tap counts as far as it predicts held-out labels.
    """
    device, scoring, scales = _device(job), scoring_set(job), []
    for tap in taps:
        # Between raw and standardised: a few huge units must not rule, nor dead ones wake.
        variance = tap.var(dim=0)
        scale = torch.where(variance > 0, (variance + variance.mean()).rsqrt(), 0)
        scales.append(scale / spread_of(tap * scale))

    def measure() -> torch.Tensor:
        views = (tap[scoring.rows] * scale for tap, scale in zip(taps, scales, strict=True))
        return torch.tensor([scoring.score(view.to(device)) for view in views]) + 1e-3

    if says is None or len(says) != len(taps):
        compared = len(taps) > 1 and scoring.usable
        says = job.samples.team.lead(measure) if compared else torch.ones(len(taps))
    weights = torch.cat([s * say for s, say in zip(scales, says.tolist(), strict=True)]).to(device)
    return _compacted(job, lambda batch: batch.to(device) * weights, torch.cat(taps, dim=1)), says


def prepare_features(job: Pass, features: torch.Tensor) -> torch.Tensor:
    """The same for features that are in memory, with a row for each of the job's rows."""
    prepared = prepare(job, features[job.sample(SAMPLE_ROWS)])
    return torch.cat([prepared.apply(part).to(features.device) for part in features.split(8192)])


def _device(job: Pass) -> torch.device:
    return with_room(job.device, 1 << 29)


def _compacted(job: Pass, view: Transform, sample: torch.Tensor) -> Transform:
    """``view``, then its leading components, at a typical distance of 1 from their centre."""
    scoring = scoring_set(job)

    def fit() -> tuple[Projection, float]:
        matrix = view(sample)
        project = _projection(matrix, scoring)
        return project.to(torch.device("cpu")), spread_of(project(matrix))

    project, spread = job.samples.team.lead(fit)
    project = project.to(_device(job))
    return lambda batch: project(view(batch)).div_(spread)


def _projection(matrix: torch.Tensor, scoring: ScoringSet) -> Projection:
    many = scoring.usable and scoring.outputs.shape[1] > MANY_CLASSES
    components = COMPONENTS * (2 if many else 1)
    if not matrix.is_sparse and matrix.shape[1] <= components:
        return Projection(matrix.mean(dim=0), None)
    return Projection(*principal_axes(matrix, components)).to(matrix.device)
