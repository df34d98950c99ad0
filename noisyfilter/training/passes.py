"""What one epoch's step does: nothing, a new pass, or letting the earlier decisions stand."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from noisyfilter.data.samples import NonFiniteError
from noisyfilter.decide.acting import masked_for_training
from noisyfilter.decide.judging import Judgement, judge
from noisyfilter.embed import Embedding, Pass
from noisyfilter.pipeline import Pipeline
from noisyfilter.results.findings import Findings
from noisyfilter.results.review import Review, overruled
from noisyfilter.runtime.storage import digest
from noisyfilter.training.checkpoint import State
from noisyfilter.training.memorisation import (
    SURELY_WRONG,
    MemorisationGuard,
    MemorisedError,
    with_earlier_passes,
)
from noisyfilter.training.rotation import Rotation
from noisyfilter.training.schedule import PREVIEW_ROWS, has_moved, lateness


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
        step = self._step(earlier, epoch, job, review)
        state, findings = step.state, step.findings or step.state.findings
        rotation = Rotation.of(state.memory)
        # One epoch alone would gain nothing by turns.
        if findings is None or rotation is None or epoch == state.first_epoch:
            return step
        rotation, findings = rotation.turn(findings, job.seed, epoch)
        state = replace(state, findings=findings, memory=state.memory | rotation._asdict())
        return Step(state, step.findings and findings, step.notes)

    def _step(self, earlier: State, epoch: int, job: Pass, review: Review) -> Step:
        terms = digest(repr(review.rulings).encode()), self.pipeline.digest
        same_terms = terms == (earlier.review, earlier.settings)
        state = replace(earlier, epoch=epoch, review=terms[0], settings=terms[1])
        if earlier.epoch is None or epoch < earlier.epoch:  # Training begins, or begins again.
            state = replace(state, first_epoch=epoch, last_due=epoch)
        if same_terms and self.every and 0 < state.gap < self.every:
            return Step(state)
        # A resumed run may have been given other stages.
        last = earlier.findings if state.settings == earlier.settings else None
        job = replace(job, inputs=self.guard.inputs, weights=earlier.weights if last else {})

        try:
            preview = self.pipeline.preview(job, PREVIEW_ROWS)
            preview = None if preview is None else preview.float().cpu()
            if same_terms and (rest := self._without_pass(state, job, preview)):
                return rest
            learns = preview is not None and (job.model is not None or last is not None)
            embedding = self._fixed_embedding(job) if preview is None else self.pipeline.embed(job)
            if learns and embedding:
                trained_on = state.sure_errors[: None if self.pipeline.action == "report" else 0]
                embedding = self.guard.vetted(job, embedding, trained_on)
        except (NonFiniteError, MemorisedError) as error:
            if state.findings is None:
                raise
            findings = None if same_terms else overruled(state.findings, review, job.rows)
            note = f"{str(error).rstrip('.')}. The earlier decisions stand."
            return Step(replace(state, last_due=epoch), findings, (note,))

        memory = {} if preview is None else {"preview": preview}
        state = replace(state, last_due=epoch, features=_digest_of(preview), memory=memory)
        if learns and last and embedding:
            return self._follow_up(state, earlier, job, embedding, review)
        return self._afresh(state, job, embedding, review)

    def _without_pass(self, state: State, job: Pass, preview: torch.Tensor | None) -> Step | None:
        """The step, unless the features call for a pass."""
        if preview is None or _digest_of(preview) == state.features:
            due = replace(state, last_due=state.epoch)
            return Step(due, state.findings) if self.every else Step(state)
        if self.every or not state.gap:
            return None
        late = lateness(state.gap, state.run, Rotation.of(state.memory) is not None)
        moved = partial(has_moved, state.memory.get("preview"), preview, late)
        return None if job.samples.team.lead(moved) else Step(state)

    def _afresh(self, state: State, job: Pass, embedding: Embedding | None, review: Review) -> Step:
        judgement = judge(job, embedding, self.pipeline.method, review)
        if embedding and judgement.findings.calibrated and self._may_rotate(embedding):
            state = replace(state, memory=state.memory | Rotation.start(len(job.samples))._asdict())
        return self._decided(state, job, embedding, judgement, review)

    def _follow_up(
        self, state: State, earlier: State, job: Pass, embedding: Embedding, review: Review
    ) -> Step:
        """A pass on features that have been learning since the last one."""
        last, rotation = earlier.findings, Rotation.of(earlier.memory)
        assert last is not None
        if rotation and not embedding.notes:  # The guard notes a model that has memorised.
            state = replace(state, memory=state.memory | rotation._asdict())
        unchanged = all(
            map(self.guard.are_inputs, (last.about["embedding"], embedding.description))
        )
        if unchanged and state.review == earlier.review and not (rotation and embedding.notes):
            return Step(state, last, embedding.notes)
        judgement = judge(job, embedding, self.pipeline.method, review)
        if rotation and rotation.shows_memory(judgement.agreement, last.score):
            state = replace(state, memory={"preview": state.memory["preview"]})
        if last.labels.matches(judgement.findings.labels):
            judgement = with_earlier_passes(judgement, last)
        return self._decided(state, job, embedding, judgement, review)

    def _may_rotate(self, first: Embedding) -> bool:
        """A network on vectors memorises within a few epochs, sooner than draws can show it."""
        return first.untrained and first.source == "images" and self.pipeline.action != "report"

    def _decided(
        self,
        state: State,
        job: Pass,
        embedding: Embedding | None,
        judgement: Judgement,
        review: Review,
    ) -> Step:
        findings = masked_for_training(self.pipeline.decide(job, embedding, judgement, review))
        sure = np.flatnonzero(findings.flagged & (findings.wrongness > SURELY_WRONG))
        weights = dict(embedding.weights) if embedding else {}
        state = replace(state, sure_errors=max(sure, state.sure_errors, key=len), weights=weights)
        return Step(state, findings, tuple(findings.notes))

    def _fixed_embedding(self, job: Pass) -> Embedding | None:
        embedding = self._fixed or self.pipeline.embed(job)
        self._fixed = embedding and embedding._replace(features=embedding.features.cpu())
        return embedding


def _digest_of(preview: torch.Tensor | None) -> str:
    return digest(b"" if preview is None else preview.numpy().tobytes())
