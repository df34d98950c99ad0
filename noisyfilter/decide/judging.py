"""Running a method: what it is shown, and its verdict in the data's own rows and classes."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from noisyfilter.data.targets import UNLABELED
from noisyfilter.decide.copies import arrange
from noisyfilter.decide.meanings import minus_one
from noisyfilter.decide.safeguards import conflicts, judgeable
from noisyfilter.decide.survey import survey
from noisyfilter.embed import Embedding, Pass
from noisyfilter.methods import Method, NoiseModel, Verdict
from noisyfilter.methods.noise_model.knowledge import DROPPED, UNREVIEWED, Knowledge
from noisyfilter.methods.signal import NO_SIGNAL, UNCERTAIN
from noisyfilter.results.findings import Findings
from noisyfilter.results.placing import place
from noisyfilter.results.review import Review
from noisyfilter.runtime.devices import with_room
from noisyfilter.search import Space, choose_backend
from noisyfilter.search.space import normalise_

# Besides the features, a sample takes about this much on the device during a pass.
WORKING_BYTES = 2048
BETTER_FEATURES = {
    "images": "A pretrained backbone would help: embed=Pretrained('facebook/dinov2-small'), or "
    "for scan, --embed facebook/dinov2-small.",
    "text": "A pretrained text encoder would help: "
    "embed=Pretrained('sentence-transformers/all-MiniLM-L6-v2').",
    "table": "More telling columns would help, or your own model's pred_probs=.",
    "features": "Stronger features would help, or your own model's pred_probs=.",
    "probabilities": "Passing the inputs as x would help too.",
}


class Judgement(NamedTuple):
    """Findings that have not been acted on, with an entry for each row of the data.

    Attributes:
        sure: Whether the suggested label is safe to train on.
        agreement: The probability of the given label by the features alone, or 1 if unknown.
    """

    findings: Findings
    sure: np.ndarray
    agreement: np.ndarray


def judge(job: Pass, embedding: Embedding | None, method: Method, review: Review) -> Judgement:
    labels = job.samples.labels()
    findings, sure = Findings.untouched(labels), np.zeros(len(labels), bool)
    agreement = np.ones(len(labels), np.float32)
    findings.given_keys = job.samples.keys
    placed = place(review, labels, findings.keys).among(job.rows)
    reviewed, rulings = placed.rows[~placed.unwanted], placed.classes[~placed.unwanted]
    codes, verified = labels.codes.copy(), np.full(len(labels), UNREVIEWED)
    if isinstance(method, NoiseModel):  # It learns the noise from verdicts beside given labels.
        verified[reviewed] = np.where(rulings == UNLABELED, DROPPED, rulings)
        # The plainest errors are corrected first. Without them, the rest would pass for overlap.
        codes[placed.rows] = placed.given
    else:
        codes[reviewed] = rulings
    meaning, notes = minus_one(labels, job.rows, embedding, job.samples.team)
    codes = np.where(np.append(meaning, UNLABELED)[codes] == UNLABELED, UNLABELED, codes)
    places, findings.notes = judgeable(codes[job.rows], labels)
    findings.notes += notes
    if embedding is None or not len(places):
        return Judgement(findings, sure, agreement)

    rows, team = job.rows[places], job.samples.team
    classes, numbers = np.unique(codes[rows], return_inverse=True)
    features = embedding.features if len(rows) == len(job.rows) else embedding.features[places]
    needed = 2 * features.nbytes + WORKING_BYTES * len(features)
    # Devices search differently, so if one rank has no room on its GPU, all use the CPU.
    kinds = team.exchange(with_room(job.device, needed).type)
    device = torch.device("cpu") if "cpu" in kinds else job.device
    features, targets = features.to(device), torch.from_numpy(numbers).to(device)
    shows_copies = embedding.source != "probabilities"
    merge = shows_copies and not getattr(method, "counts_copies", False)
    arrangement = team.lead(lambda: arrange(features, targets, job.seed, merge))

    chosen, stand_in = (part.to(device) for part in arrangement)
    features, targets = features.index_select(0, chosen), targets[chosen]
    backend, tabular = choose_backend(job.search, device), embedding.source == "table"
    space = Space(features, backend, job.seed, team, tabular, shows_copies, normalise_(features))
    if isinstance(method, NoiseModel):
        knowledge = _knowledge(job, rows, classes, verified[rows], device)
        own = method.judge(space, targets, knowledge.merged(chosen, stand_in))
    else:
        own = method.judge(space, targets)
    own = _checked(own, targets.cpu().numpy())
    verdict = team.lead(lambda: own).take(arrangement.stand_in.numpy())

    findings.judged[rows], findings.flagged[rows] = True, verdict.flagged
    findings.score[rows], findings.rival[rows] = verdict.score, classes[verdict.suggested]
    sure[rows], agreement[rows] = verdict.sure, verdict.agreement
    findings.calibrated, findings.interval = verdict.calibrated, verdict.noise_interval
    if findings.interval and isinstance(method, NoiseModel):
        corrected = float(labels.differs(codes)[rows].mean())
        low, high = (max(end - corrected, 0.0) for end in findings.interval)
        findings.interval = low, high
    if verdict.note:
        advice = BETTER_FEATURES[embedding.source] * (verdict.note in (NO_SIGNAL, UNCERTAIN))
        findings.notes.append(f"{verdict.note} {advice}".strip())
    if verdict.note != NO_SIGNAL:
        names = [labels.show(code) for code in classes]
        findings.notes += conflicts(numbers, verdict.predicted, verdict.flagged, names)
    recall = "" if space.recall is None else f"{space.recall:.2f}"
    findings.about = {"embedding": embedding.description, "search": backend.name, "recall": recall}
    look = partial(survey, space, targets, rows, arrangement, len(labels))
    findings.survey = look if space.found is None and device.type == "cpu" else look()
    return Judgement(findings, sure, agreement)


def _knowledge(
    job: Pass, rows: np.ndarray, classes: np.ndarray, verified: np.ndarray, device: torch.device
) -> Knowledge:
    """About ``rows``, with classes numbered as the method sees them."""
    places = np.where(np.isin(verified, classes), np.searchsorted(classes, verified), DROPPED)
    known = torch.from_numpy(np.where(verified == UNREVIEWED, UNREVIEWED, places)).to(device)
    if job.pred_probs is None:
        return Knowledge(known)
    return Knowledge(known, torch.from_numpy(job.pred_probs[np.ix_(rows, classes)]).to(device))


def _checked(verdict: Verdict, labels: np.ndarray) -> Verdict:
    """With every entry a NumPy array. The method may be the user's own."""

    def column(name: str, default: Any, dtype: type) -> np.ndarray:
        values = getattr(verdict, name)
        values = values.numpy(force=True) if isinstance(values, torch.Tensor) else values
        array: np.ndarray = np.asarray(default if values is None else values, dtype)
        in_range = dtype is not np.int64 or ((array >= 0) & (array <= labels.max())).all()
        if array.shape != labels.shape or not in_range or np.isnan(array).any():
            raise ValueError(
                f"Verdict.{name} must hold one valid entry for each of {len(labels)} samples, "
                f"got shape {array.shape}: {array}."
            )
        return array

    return replace(
        verdict,
        flagged=column("flagged", (), bool),
        score=np.nan_to_num(column("score", (), np.float32)),
        suggested=column("suggested", labels, np.int64),
        sure=column("sure", np.zeros_like(labels), bool),
        predicted=column("predicted", labels, np.int64),
        agreement=column("agreement", np.ones_like(labels), np.float32),
    )
