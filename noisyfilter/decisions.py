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
from noisyfilter.labels import UNLABELED, Labels
from noisyfilter.methods import Method, Verdict
from noisyfilter.review import Review
from noisyfilter.search import Space, choose_backend
from noisyfilter.search.space import normalise_
from noisyfilter.survey import survey

# Smaller classes are left alone, and no class is cut below this size.
MIN_CLASS_SIZE = 4
MIN_SAMPLES = 10
CONFLICT_SHARE, CONFLICT_SIZE = 0.4, 10
# Besides the features, a sample takes about this much on the device during a pass.
WORKING_BYTES = 2048


def decide(
    job: Job, embedding: Embedding | None, method: Method, action: str, review: Review
) -> Findings:
    labels = job.samples.labels()
    findings = Findings.untouched(labels)
    findings.about = {"method": described(method), "action": action, "embedding": "", "search": ""}
    reviewed, rulings = review.resolve(labels, job.rows)
    codes = labels.codes.copy()
    codes[reviewed] = rulings

    sure = np.zeros(len(labels), bool)
    places = _judgeable(codes[job.rows], labels, findings.notes)
    if embedding is not None and len(places):
        findings.about["embedding"] = embedding.description
        sure[job.rows[places]] = _judge(findings, job, embedding, method, places, codes)

    change = findings.flagged & (action != "report")
    relabel = change & sure & (action == "auto")
    findings.assigned[relabel] = findings.rival[relabel]
    findings.keep = ~change | relabel
    _spare_classes(findings, job.rows)
    obey(findings, reviewed, rulings)
    return findings


def described(stage: object) -> str:
    """A repr without memory addresses."""
    return re.sub(r" at 0x\w+", "", repr(stage))


def _judgeable(codes: np.ndarray, labels: Labels, notes: list[str]) -> np.ndarray:
    """Positions of the labelled samples in classes large enough to judge, if there are enough."""
    sizes = np.bincount(codes[codes != UNLABELED], minlength=len(labels.classes))
    places = np.flatnonzero(np.append(sizes, 0)[codes] >= MIN_CLASS_SIZE)
    tiny = np.flatnonzero((sizes > 0) & (sizes < MIN_CLASS_SIZE))
    if len(places) < MIN_SAMPLES or (sizes >= MIN_CLASS_SIZE).sum() < 2:
        notes.append(
            f"Left the labels alone: judging them takes {MIN_SAMPLES} samples, in at least two "
            f"classes of {MIN_CLASS_SIZE} or more. Got {sizes.sum()} labelled sample(s) in "
            f"{(sizes > 0).sum()} class(es)."
        )
        return places[:0]
    if len(tiny):
        names = ", ".join(repr(labels.names[code]) for code in tiny[:10])
        notes.append(
            f"Kept {len(tiny)} class(es) with fewer than {MIN_CLASS_SIZE} samples unjudged: "
            f"{names}{', ...' if len(tiny) > 10 else ''}."
        )
    return places


def _judge(
    findings: Findings,
    job: Job,
    embedding: Embedding,
    method: Method,
    places: np.ndarray,
    codes: np.ndarray,
) -> np.ndarray:
    """Record the method's verdict on ``job.rows[places]``, and return where it is sure."""
    rows, team = job.rows[places], job.samples.team
    classes, numbers = np.unique(codes[rows], return_inverse=True)
    features = embedding.features if len(rows) == len(job.rows) else embedding.features[places]
    merge = not getattr(method, "counts_copies", False)
    arrangement = team.lead(lambda: arrange(features, torch.from_numpy(numbers), job.seed, merge))

    features = features.index_select(0, arrangement.chosen)
    unit = normalise_(features)
    needed = 2 * features.nbytes + WORKING_BYTES * len(features)
    device = with_room(job.device, needed)
    backend = choose_backend(job.search, device)
    space = Space(features.to(device), backend, job.seed, team, embedding.learnt, unit)
    labels = torch.from_numpy(numbers)[arrangement.chosen].to(device)
    verdict = method.judge(space, labels)
    own = _columns(verdict, labels.cpu().numpy())
    agreed, calibrated, note = team.lead(lambda: (own, verdict.calibrated, verdict.note))
    flagged, score, rival, sure, predicted = (c[arrangement.stand_in.numpy()] for c in agreed)

    findings.judged[rows], findings.flagged[rows], findings.score[rows] = True, flagged, score
    findings.rival[rows] = classes[rival]
    findings.calibrated = calibrated
    names = [findings.labels.names[code] for code in classes]
    findings.notes += ([note] if note else []) + _conflicts(numbers, predicted, flagged, names)
    findings.about["search"] = backend.name
    findings.about["recall"] = "" if space.recall is None else f"{space.recall:.2f}"
    look = partial(survey, space, labels, rows, arrangement, len(findings.labels))
    findings.survey = look if space.found is None and device.type == "cpu" else look()
    return sure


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
        column("score", (), np.float32),
        column("suggested", labels, np.int64),
        column("sure", np.zeros_like(labels), bool),
        column("predicted", labels, np.int64),
    ]


def _conflicts(
    labels: np.ndarray, predicted: np.ndarray, flagged: np.ndarray, names: list[str]
) -> list[str]:
    """Name pairs of classes whose unflagged samples largely share one region."""
    labels, predicted = labels[~flagged], predicted[~flagged]
    pairs, counts = np.unique(labels * len(names) + predicted, return_counts=True)
    given, other = np.divmod(pairs, len(names))
    sizes = np.minimum(np.bincount(labels)[given], np.bincount(predicted)[other])
    found = (given != other) & (counts > CONFLICT_SHARE * sizes) & (sizes >= CONFLICT_SIZE)
    ends = np.sort(np.stack([given, other], axis=1), axis=1)[found][np.argsort(-counts[found])]
    worst = list(dict.fromkeys(map(tuple, ends.tolist())))[:3]
    listed = ", ".join(f"{names[first]!r} with {names[second]!r}" for first, second in worst)
    advice = "Many samples that look alike carry both labels. They were kept; check them by eye."
    return [f"Classes conflict: {listed}. {advice}"] if worst else []


def _spare_classes(findings: Findings, rows: np.ndarray) -> None:
    """Give each class that would all but vanish its least suspect samples back."""
    rows = rows[findings.judged[rows]]
    codes = findings.labels.codes
    changed = (~findings.keep | findings.relabeled)[rows]
    left = np.bincount(codes[rows[~changed]], minlength=len(findings.labels.classes))
    for code in np.unique(codes[rows[changed]][left[codes[rows[changed]]] < MIN_CLASS_SIZE]):
        lost = rows[changed & (codes[rows] == code)]
        spared = lost[np.argsort(findings.score[lost], kind="stable")][
            : MIN_CLASS_SIZE - left[code]
        ]
        findings.keep[spared], findings.assigned[spared] = True, code


def obey(findings: Findings, rows: np.ndarray, rulings: np.ndarray) -> None:
    """Put a person's rulings above whatever was decided."""
    given, dropped = findings.labels.codes[rows], rulings == UNLABELED
    wrong = dropped | (rulings != given)
    extremes = (1, 0) if findings.calibrated else (findings.score.max(initial=1), 0)
    findings.reviewed[rows], findings.flagged[rows] = True, wrong
    findings.judged[rows] = given != UNLABELED
    findings.score[rows] = np.where(wrong, *extremes)
    findings.rival[rows] = np.where(dropped, given, rulings)
    if findings.about["action"] != "report":
        findings.keep[rows], findings.assigned[rows] = ~dropped, findings.rival[rows]
