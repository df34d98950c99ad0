"""From raw numbers to compact features, by the view that predicts the labels best."""

import torch

from noisyfilter.embed.contract import Pass
from noisyfilter.embed.pca import Projection, principal_axes
from noisyfilter.embed.scoring import ScoringSet, best_of
from noisyfilter.embed.views import View, candidate_views, spread_of
from noisyfilter.runtime.devices import with_room

SAMPLE_ROWS, SCORING_ROWS = 6144, 2560
COMPONENTS, MANY_CLASSES = 128, 100


def scoring_set(job: Pass) -> ScoringSet:
    """Its rows are positions in ``job.sample(SAMPLE_ROWS)``."""
    targets = job.samples.given(job.rows[job.sample(SAMPLE_ROWS)])
    return ScoringSet.pick(targets, SCORING_ROWS, job.search, job.seed)


def prepare(job: Pass, sample: torch.Tensor) -> View:
    """Choose and fit a view on ``sample``: the numbers of the rows ``job.sample(SAMPLE_ROWS)``.

    Its features have a typical distance of 1 from their centre.
    """
    device, scoring = with_room(job.device, 1 << 29), scoring_set(job)
    views = list(candidate_views(sample, device))
    components = COMPONENTS * (
        2 if scoring.usable and scoring.outputs.shape[1] > MANY_CLASSES else 1
    )

    def projection(matrix: torch.Tensor) -> Projection | None:
        if not matrix.is_sparse and matrix.shape[1] <= components:
            return None
        return Projection(*principal_axes(matrix, components))

    def score(view: View) -> float:
        matrix = view.apply(sample.index_select(0, scoring.rows.to(sample.device)))
        return scoring.score(_projected(matrix, projection(matrix) if matrix.is_sparse else None))

    def fit() -> tuple[int, Projection | None, torch.Tensor, float]:
        best = (
            best_of([score(view) for view in views], len(scoring.rows))
            if len(views) > 1 and scoring.usable
            else 0
        )
        matrix = views[best].apply(sample)
        project = projection(matrix)
        features = _projected(matrix, project)
        return best, project, features.mean(dim=0).cpu(), spread_of(features)

    best, project, centre, spread = job.samples.team.lead(fit)
    view, centre = views[best], centre.to(device)
    project = project and project.to(device)
    return View(
        view.name, lambda batch: (_projected(view.apply(batch), project) - centre).div_(spread)
    )


def prepare_features(job: Pass, features: torch.Tensor) -> torch.Tensor:
    """The same for features that are in memory, with a row for each of the job's rows."""
    prepared = prepare(job, features[job.sample(SAMPLE_ROWS)])
    return torch.cat([prepared.apply(part).to(features.device) for part in features.split(8192)])


def _projected(matrix: torch.Tensor, project: Projection | None) -> torch.Tensor:
    return matrix if project is None else project.to(matrix.device)(matrix)
