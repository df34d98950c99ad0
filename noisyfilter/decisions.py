"""From features and labels to findings: what the method sees, and what is done with its verdict."""

import re
from functools import partial
from typing import Any

import numpy as np
import torch

from noisyfilter.copies import arrange
from noisyfilter.devices import with_room
from noisyfilter.embed import Embedding, Job
from noisyfilter.findings import Findings
from noisyfilter.holding import HELD, hold_suspects
from noisyfilter.labels import UNLABELED
from noisyfilter.methods import Method, NoiseModel, Verdict
from noisyfilter.methods.noise_model.knowledge import DROPPED, UNREVIEWED, Knowledge
from noisyfilter.methods.signal import NO_SIGNAL, UNCERTAIN
from noisyfilter.review import Review, obey
from noisyfilter.safeguards import conflicts, judgeable, spare_classes
from noisyfilter.search import Space, choose_backend
from noisyfilter.search.space import normalise_
from noisyfilter.survey import survey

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


def decide(
    job: Job, embedding: Embedding | None, method: Method, action: str, review: Review
) -> Findings:
    labels = job.samples.labels()
    findings = Findings.untouched(labels)
    findings.about = {"method": described(method), "action": action, "embedding": "", "search": ""}
    reviewed, rulings = review.resolve(labels, job.rows)
    codes = labels.codes.copy()
    verified = np.full(len(labels), UNREVIEWED)
    if isinstance(method, NoiseModel):  # It learns the noise from verdicts beside given labels.
        verified[reviewed] = np.where(rulings == UNLABELED, DROPPED, rulings)
    else:
        codes[reviewed] = rulings

    sure = np.zeros(len(labels), bool)
    places = judgeable(codes[job.rows], labels, job.notes)
    if embedding is not None and len(places):
        findings.about["embedding"] = embedding.description
        sure[job.rows[places]] = _judge(findings, job, embedding, method, places, codes, verified)

    change = findings.flagged & (action != "report")
    relabel = change & sure & (action == "auto")
    findings.assigned[relabel] = findings.rival[relabel]
    findings.keep = ~change | relabel
    spare_classes(findings, job.rows)
    obey(findings, reviewed, rulings)
    return findings


def described(stage: object) -> str:
    """A repr without memory addresses."""
    return re.sub(r" at 0x\w+", "", repr(stage))


def _judge(
    findings: Findings,
    job: Job,
    embedding: Embedding,
    method: Method,
    places: np.ndarray,
    codes: np.ndarray,
    verified: np.ndarray,
) -> np.ndarray:
    """Record the method's verdict on ``job.rows[places]``, and return where it is sure."""
    rows, team = job.rows[places], job.samples.team
    classes, numbers = np.unique(codes[rows], return_inverse=True)
    features = embedding.features if len(rows) == len(job.rows) else embedding.features[places]
    needed = 2 * features.nbytes + WORKING_BYTES * len(features)
    # Devices search differently, so if one rank has no room on its GPU, all use the CPU.
    kinds = team.exchange(with_room(job.device, needed).type)
    device = torch.device("cpu") if "cpu" in kinds else job.device
    backend = choose_backend(job.search, device)
    features, labels = features.to(device), torch.from_numpy(numbers).to(device)
    shows_copies = embedding.source != "probabilities"
    merge = shows_copies and not getattr(method, "counts_copies", False)
    arrangement = team.lead(lambda: arrange(features, labels, job.seed, merge))

    chosen = arrangement.chosen.to(device)
    features, labels = features.index_select(0, chosen), labels[chosen]
    tabular = embedding.source == "table"
    space = Space(features, backend, job.seed, team, tabular, shows_copies, normalise_(features))
    if isinstance(method, NoiseModel):
        knowledge = _knowledge(job, rows, classes, verified[rows], device)
        stand_in = arrangement.stand_in.to(device)
        verdict = method.judge(space, labels, knowledge.merged(chosen, stand_in))
    else:
        verdict = method.judge(space, labels)
    own = _columns(verdict, labels.cpu().numpy())
    told = own, verdict.calibrated, verdict.note, verdict.noise_interval
    agreed, findings.calibrated, note, findings.interval = team.lead(lambda: told)
    has_signal = note != NO_SIGNAL
    if note in (NO_SIGNAL, UNCERTAIN):
        note = f"{note} {BETTER_FEATURES[embedding.source]}"
    flagged, score, rival, sure, predicted = (c[arrangement.stand_in.numpy()] for c in agreed)

    findings.judged[rows], findings.flagged[rows], findings.score[rows] = True, flagged, score
    findings.rival[rows] = classes[rival]
    if embedding.model_epochs and isinstance(method, NoiseModel):
        held = hold_suspects(findings, job, rows, predicted != numbers, note is not None)
        sure, note = sure & ~held, HELD if held.any() else note
    names = [findings.labels.names[code] for code in classes]
    job.notes += [note] if note else []
    job.notes += conflicts(numbers, predicted, flagged, names) if has_signal else []
    findings.about["search"] = backend.name
    findings.about["recall"] = "" if space.recall is None else f"{space.recall:.2f}"
    look = partial(survey, space, labels, rows, arrangement, len(findings.labels))
    findings.survey = look if space.found is None and device.type == "cpu" else look()
    return sure


def _knowledge(
    job: Job, rows: np.ndarray, classes: np.ndarray, verified: np.ndarray, device: torch.device
) -> Knowledge:
    """About ``rows``, with classes numbered as the method sees them."""
    places = np.searchsorted(classes, verified)
    places = np.where(np.isin(verified, classes), places, DROPPED)
    known = torch.from_numpy(np.where(verified == UNREVIEWED, UNREVIEWED, places)).to(device)
    if job.pred_probs is None:
        return Knowledge(known)
    return Knowledge(known, torch.from_numpy(job.pred_probs[np.ix_(rows, classes)]).to(device))


def _columns(verdict: Verdict, labels: np.ndarray) -> list[np.ndarray]:
    """A verdict's arrays, checked, since the method may be the user's own."""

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

    return [
        column("flagged", (), bool),
        np.nan_to_num(column("score", (), np.float32)),
        column("suggested", labels, np.int64),
        column("sure", np.zeros_like(labels), bool),
        column("predicted", labels, np.int64),
    ]
