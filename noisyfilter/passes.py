"""What one epoch's step does: nothing, a new pass, or letting the earlier decisions stand."""

from dataclasses import replace

import numpy as np

from noisyfilter.checkpoint import State
from noisyfilter.embed import Embedding, Job, UnusableFeaturesError
from noisyfilter.embed.scoring import SURELY_WRONG
from noisyfilter.findings import Findings
from noisyfilter.pipeline import Pipeline
from noisyfilter.review import Review
from noisyfilter.samples.base import NonFiniteError
from noisyfilter.schedule import is_due
from noisyfilter.storage import digest


def advance(
    earlier: State, epoch: int, every: int | None, pipeline: Pipeline, job: Job, review: Review
) -> tuple[State, Findings | None]:
    """The state at ``epoch``, and the findings to announce, if there are any."""
    state = _scheduled(earlier, epoch, every)
    state.review, state.settings = digest(repr(review.rulings).encode()), pipeline.digest
    same_terms = (state.review, state.settings) == (earlier.review, earlier.settings)
    if same_terms and state.last_due != epoch:
        return state, None
    job.epoch, job.earlier = epoch, state.findings
    if state.settings != earlier.settings:  # A resumed run may have been given other stages.
        job.learnt, job.earlier = {}, None
    if pipeline.action == "report":
        job.trained_on_errors = state.sure_errors

    try:
        glance = pipeline.glance(job)
        features = digest(b"" if glance is None else glance.numpy(force=True).tobytes())
        if same_terms and features == state.features:
            return state, state.findings if every else None
        embedding = _fixed_embedding(pipeline, job) if glance is None else pipeline.embed(job)
    except (NonFiniteError, UnusableFeaturesError) as error:
        if state.findings is None:
            raise
        job.notes.append(f"{str(error).rstrip('.')}. The earlier decisions stand.")
        return state, None if same_terms else pipeline.overrule(state.findings, job, review)

    findings = pipeline.decide(job, embedding, review)
    sure = np.flatnonzero(findings.flagged & (findings.wrongness > SURELY_WRONG))
    state.features, state.sure_errors = features, max(sure, state.sure_errors, key=len)
    return state, findings


def _scheduled(state: State, epoch: int, every: int | None) -> State:
    """A copy of ``state``, whose ``last_due`` is ``epoch`` if a pass is due."""
    if state.epoch is None or epoch < state.epoch:  # Training has begun again.
        return replace(state, epoch=epoch, first_epoch=epoch, last_due=epoch)
    due = is_due(epoch, state.first_epoch, state.last_due, every)
    return replace(state, epoch=epoch, last_due=epoch if due else state.last_due)


def _fixed_embedding(pipeline: Pipeline, job: Job) -> Embedding | None:
    """Features that never change are kept on the host, where they take nothing from training."""
    embedding: Embedding | None = job.cache.get("fixed")
    if embedding is None and (embedding := pipeline.embed(job)):
        job.cache["fixed"] = embedding._replace(features=embedding.features.cpu())
    return embedding
