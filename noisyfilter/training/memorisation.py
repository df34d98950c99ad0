"""The guard against a model that has memorised its labels, for any embedder that depends on it.

Such a model puts wrong labels among the class that they were given. The noise then seems to have
gone, and the masked samples, which it never saw, seem merely hard.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from noisyfilter.decide.judging import Judgement
from noisyfilter.embed import Embedding, Pass
from noisyfilter.embed.inputs import InputFeatures
from noisyfilter.embed.preparing import SAMPLE_ROWS, scoring_set
from noisyfilter.embed.scoring import LANDMARKS, ScoringSet
from noisyfilter.methods import Verdict
from noisyfilter.methods.noise_model import Knowledge, infer
from noisyfilter.results.findings import Findings
from noisyfilter.runtime.devices import stage_device
from noisyfilter.search import Space

SURELY_WRONG = 0.9
# Honest features side with hardly any of the labels known to be wrong.
MEMORISED_SHARE, MIN_KNOWN_ERRORS = 0.2, 20
MEMORISED = "The model has memorised wrong labels, so its features hide them"
HELD = (
    "The model fits the labels that it trains on so closely that it understates the noise. "
    "Earlier suspects stay flagged until its features side with their labels."
)


class MemorisedError(RuntimeError):
    """This pass has nothing better to offer than the one before it."""


@dataclass(frozen=True, eq=False)
class MemorisationGuard:
    inputs: InputFeatures

    def vetted(self, job: Pass, embedding: Embedding, sure_errors: np.ndarray) -> Embedding:
        """``embedding``, unless it sides with known errors; then the inputs' own features.

        ``sure_errors`` are rows that an earlier pass found wrong, and the model has trained on.
        """
        scoring = self._scoring
        if self.are_inputs(embedding.description) or not scoring.usable:
            return embedding
        places = job.sample(SAMPLE_ROWS)[scoring.rows.numpy()]

        others = max(len(np.unique(scoring.targets.class_of(scoring.codes))) - 1, 1)

        def hidden() -> list[bool]:
            known = np.isin(job.rows[places], sure_errors), self._input_errors
            if max(errors.sum() for errors in known) < MIN_KNOWN_ERRORS:
                return [False, False]
            agrees = self._judged(embedding.features[places])[1]
            return [_sides_with(errors, agrees, others) for errors in known]

        hides_earlier_errors, hides_input_errors = job.samples.team.lead(hidden)
        if hides_earlier_errors:
            raise MemorisedError(MEMORISED)
        if hides_input_errors:
            return self.inputs.whole._replace(
                notes=(f"{MEMORISED}; judged by the inputs instead.",)
            )
        return embedding

    def are_inputs(self, description: str) -> bool:
        """Whether the features so described are the inputs alone, which never change."""
        plain = self.inputs.sample
        return plain is not None and description == plain.description

    @cached_property
    def _scoring(self) -> ScoringSet:
        return scoring_set(self.inputs.job)

    @cached_property
    def _input_errors(self) -> np.ndarray:
        """For each row of the scoring set, whether the inputs alone show its label to be wrong."""
        if (sample := self.inputs.sample) is None:
            return np.zeros(len(self._scoring.rows), bool)
        verdict = self._judged(sample.features[self._scoring.rows])[0]
        return (verdict.flagged & (verdict.score > SURELY_WRONG)).cpu().numpy()

    def _judged(self, features: torch.Tensor) -> tuple[Verdict, np.ndarray]:
        """The verdict on the scoring set, and whether the features side with each label."""
        job = self.inputs.job
        space = Space.of(features.to(stage_device(job.device)), job.search)
        used, numbers = np.unique(self._scoring.codes, return_inverse=True)
        labels = torch.from_numpy(numbers).to(space.device)
        knowledge = Knowledge.of(self._scoring.targets, used, Knowledge.none(labels).verified)
        verdict = infer(space, labels, knowledge, LANDMARKS)
        agrees = (
            verdict.agreement > 0.5 if verdict.predicted is None else verdict.predicted == labels
        )
        return verdict, agrees.cpu().numpy()


def _sides_with(errors: np.ndarray, agrees: np.ndarray, other_classes: int) -> bool:
    if errors.sum() < MIN_KNOWN_ERRORS:
        return False
    # Weak features side with some errors by luck, and then miss as many right labels.
    luck = (1 - agrees[~errors].mean()) / other_classes
    return bool(agrees[errors].mean() > MEMORISED_SHARE + luck)


def with_earlier_passes(judgement: Judgement, earlier: Findings) -> Judgement:
    """Each score, averaged with the earlier passes', whose features had seen less of the labels.

    Suspicion fades only as far as the features now side with the label, and an earlier suspect is
    cleared only once they make it likelier than not. Earlier passes vouch for a label only as far
    as they saw the noise that this one sees.
    """
    findings, agreement = judgement.findings, judgement.agreement
    if not (findings.calibrated and earlier.calibrated):
        return judgement
    past = np.where(earlier.reviewed, findings.score, earlier.score)
    noise_seen = past.sum() / max(past.sum(), findings.score.sum(), 1e-30)
    weight = np.where(past > findings.score, 1 - agreement, noise_seen / 2)
    score = findings.score + weight * (past - findings.score)
    held = earlier.flagged & ~earlier.reviewed & ~findings.flagged & (agreement < 0.5)
    rival = findings.rival.copy()
    labels, rival[held] = findings.labels.including(earlier.labels.values[earlier.rival[held]])
    findings = replace(
        findings,
        labels=labels,
        flagged=findings.flagged | held,
        score=score.astype(np.float32),
        rival=rival,
        notes=[*findings.notes, HELD] if held.sum() > findings.flagged.sum() else findings.notes,
    )
    return Judgement(findings, np.where(held, earlier.relabeled, judgement.sure), agreement)
