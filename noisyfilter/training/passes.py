"""What one epoch's step does: nothing, a new pass, or letting the earlier decisions stand."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from noisyfilter.data.samples import NonFiniteError
from noisyfilter.decide.judging import judge
from noisyfilter.embed import Embedding, Pass
from noisyfilter.pipeline import Pipeline
from noisyfilter.results.findings import Findings
from noisyfilter.results.review import Review, overruled
from noisyfilter.runtime.storage import digest
from noisyfilter.training import memorisation
from noisyfilter.training.checkpoint import State
from noisyfilter.training.memorisation import MemorisationGuard, MemorisedError
from noisyfilter.training.schedule import scheduled


class Step(NamedTuple):
    """The state after a step, the findings to announce if there are any, and other warnings."""

    state: State
    findings: Findings | None = None
    notes: tuple[str, ...] = ()


@dataclass(eq=False)
class Passes:
    """Runs a filter's passes. It keeps only what can be computed again after a resume."""

    pipeline: Pipeline
    every: int | None
    guard: MemorisationGuard
    # Features that never change are kept on the host, where they take nothing from training.
    _fixed: Embedding | None = field(default=None, init=False)

    def advance(self, earlier: State, epoch: int, job: Pass, review: Review) -> Step:
        terms = digest(repr(review.rulings).encode()), self.pipeline.digest
        state = replace(scheduled(earlier, epoch, self.every), review=terms[0], settings=terms[1])
        same_terms = terms == (earlier.review, earlier.settings)
        if same_terms and state.last_due != epoch:
            return Step(state)
        # A resumed run may have been given other stages.
        last = earlier.findings if state.settings == earlier.settings else None
        job = replace(job, inputs=self.guard.inputs, weights=earlier.weights if last else {})

        try:
            preview = self.pipeline.preview(job, 8)
            features = digest(b"" if preview is None else preview.numpy(force=True).tobytes())
            if same_terms and features == state.features:
                return Step(state, state.findings if self.every else None)
            learns = preview is not None and (job.model is not None or last is not None)
            embedding = self._fixed_embedding(job) if preview is None else self.pipeline.embed(job)
            if learns and embedding:
                trained_on = state.sure_errors[: None if self.pipeline.action == "report" else 0]
                embedding = self.guard.vetted(job, embedding, trained_on)
        except (NonFiniteError, MemorisedError) as error:
            if state.findings is None:
                raise
            findings = None if same_terms else overruled(state.findings, review, job.rows)
            return Step(
                state, findings, (f"{str(error).rstrip('.')}. The earlier decisions stand.",)
            )

        judgement = judge(job, embedding, self.pipeline.method, review)
        if learns and last:
            judgement = memorisation.with_earlier_suspects(judgement, last)
        findings = self.pipeline.decide(job, embedding, judgement, review)
        sure = np.flatnonzero(findings.flagged & (findings.wrongness > memorisation.SURELY_WRONG))
        sure, weights = (
            max(sure, state.sure_errors, key=len),
            embedding.weights if embedding else {},
        )
        state = replace(state, features=features, sure_errors=sure, weights=dict(weights))
        return Step(state, findings, tuple(findings.notes))

    def _fixed_embedding(self, job: Pass) -> Embedding | None:
        embedding = self._fixed or self.pipeline.embed(job)
        self._fixed = embedding and embedding._replace(features=embedding.features.cpu())
        return embedding
