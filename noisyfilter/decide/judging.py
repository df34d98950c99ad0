"""Running a method: what it is shown, and its verdict in the data's own rows and codes."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch

from noisyfilter.data.targets import UNLABELED, Classes, Targets
from noisyfilter.decide.copies import Arrangement, arrange
from noisyfilter.decide.meanings import minus_one
from noisyfilter.decide.safeguards import conflicts, judgeable
from noisyfilter.decide.survey import survey
from noisyfilter.embed import Embedding, Pass
from noisyfilter.methods import Method, NoiseModel, Verdict
from noisyfilter.methods.noise_model.knowledge import DROPPED, UNREVIEWED, Knowledge
from noisyfilter.methods.signal import NO_SIGNAL, UNCERTAIN
from noisyfilter.results.findings import Findings
from noisyfilter.results.placing import Placement, place
from noisyfilter.results.review import Review
from noisyfilter.runtime.devices import take, with_room
from noisyfilter.search import Space, choose_backend
from noisyfilter.search.space import normalise_

# Besides the features, a sample takes about this much on the device during a pass.
WORKING_BYTES = 2048
BETTER_FEATURES = {
    "images": "A pretrained backbone would help: embed=Pretrained('facebook/dinov2-small'), or "
    "for scan, --embed facebook/dinov2-small.",
    "text": "A pretrained text encoder would help: "
    "embed=Pretrained('sentence-transformers/all-MiniLM-L6-v2').",
    "table": "More telling columns would help, or for classes your own model's pred_probs=.",
    "features": "Stronger features would help, or for classes your own model's pred_probs=.",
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


def check_method(method: Method, task: str) -> None:
    if task not in ("auto", Classes.task) and not isinstance(method, NoiseModel):
        raise ValueError(
            f"{type(method).__name__} needs classes, and these labels are task={task!r}. Leave "
            "method at 'auto'."
        )


def judge(job: Pass, embedding: Embedding | None, method: Method, review: Review) -> Judgement:
    check_method(method, job.samples.labels().task)
    placed = place(review, job.samples.labels(), job.samples.keys).among(job.rows)
    labels = placed.labels
    findings, sure = Findings.untouched(labels), np.zeros(len(labels), bool)
    agreement = np.ones(len(labels), np.float32)
    findings.given_keys = job.samples.keys
    codes, verified = _with_verdicts(placed, method)
    is_class, notes = minus_one(labels, job.rows, embedding, job.samples.team)
    codes = codes if is_class else np.where(codes == 0, UNLABELED, codes)
    places, findings.notes = judgeable(codes[job.rows], labels)
    findings.notes += notes
    if embedding is None or not len(places):
        return Judgement(findings, sure, agreement)

    rows = job.rows[places]
    used, numbers = np.unique(codes[rows], return_inverse=True)
    classes = np.unique(labels.class_of(used), return_inverse=True)[1][numbers]
    features = embedding.features if len(rows) == len(job.rows) else embedding.features[places]
    space, arrangement = _arranged(
        job, embedding._replace(features=features), numbers, classes, method
    )
    chosen, stand_in = (part.to(space.device) for part in arrangement)
    targets, groups = (
        torch.from_numpy(part).to(space.device)[chosen] for part in (numbers, classes)
    )
    knowledge = _knowledge(job, labels, rows, used, verified[rows], space.device)
    if isinstance(method, NoiseModel):
        own = method.judge(space, targets, knowledge.merged(chosen, stand_in))
    else:
        own = method.judge(space, targets)
    own = _checked(own, targets.cpu().numpy(), knowledge.values is None)
    verdict = job.samples.team.lead(lambda: own).take(arrangement.stand_in.numpy())

    suggested = used[verdict.suggested] if knowledge.values is None else verdict.suggested
    findings.labels, findings.rival[rows] = labels.including(suggested)
    findings.judged[rows], findings.flagged[rows] = True, verdict.flagged
    findings.score[rows], sure[rows], agreement[rows] = (
        verdict.score,
        verdict.sure,
        verdict.agreement,
    )
    findings.calibrated, findings.interval = verdict.calibrated, verdict.noise_interval
    if verdict.blame is not None:
        entries = verdict.blame.tocoo()
        where, shape = (rows[entries.row], entries.col), (len(labels), len(labels.classes))
        findings.blame = scipy.sparse.csr_array((entries.data, where), shape)
    if findings.interval and isinstance(method, NoiseModel):
        corrected = float(labels.differs(codes)[rows].mean())
        low, high = (max(end - corrected, 0.0) for end in findings.interval)
        findings.interval = low, high
    if verdict.note:
        advice = BETTER_FEATURES[embedding.source] * (verdict.note in (NO_SIGNAL, UNCERTAIN))
        findings.notes.append(f"{verdict.note} {advice}".strip())
    if verdict.note != NO_SIGNAL and knowledge.values is None:
        names = [labels.names[code] for code in used]
        findings.notes += conflicts(numbers, verdict.predicted, verdict.flagged, names)
    recall = "" if space.recall is None else f"{space.recall:.2f}"
    findings.about = {
        "embedding": embedding.description,
        "search": space.backend.name,
        "recall": recall,
    }
    look = partial(survey, space, targets, groups, rows, arrangement, len(labels))
    findings.survey = look if space.found is None and space.device.type == "cpu" else look()
    return Judgement(findings, sure, agreement)


def _with_verdicts(placed: Placement, method: Method) -> tuple[np.ndarray, np.ndarray]:
    """The codes to show the method, and those that a person has verified."""
    reviewed, rulings = placed.rows[~placed.unwanted], placed.codes[~placed.unwanted]
    codes, verified = placed.labels.codes.copy(), np.full(len(placed.labels), UNREVIEWED)
    if isinstance(method, NoiseModel):  # It learns the noise from verdicts beside given labels.
        verified[reviewed] = np.where(rulings == UNLABELED, DROPPED, rulings)
        # The plainest errors are corrected first. Without them, the rest would pass for overlap.
        codes[placed.rows] = placed.given
    else:
        codes[reviewed] = rulings
    return codes, verified


def _arranged(
    job: Pass, embedding: Embedding, labels: np.ndarray, classes: np.ndarray, method: Method
) -> tuple[Space, Arrangement]:
    team = job.samples.team
    needed = 2 * embedding.features.nbytes + WORKING_BYTES * len(labels)
    # Devices search differently, so if one rank has no room on its GPU, all use the CPU.
    kinds = team.exchange(with_room(job.device, needed).type)
    device = torch.device("cpu") if "cpu" in kinds else job.device
    features = embedding.features.to(device)
    targets, groups = (torch.from_numpy(part).to(device) for part in (labels, classes))
    shows_copies = embedding.source != "probabilities"
    merge = shows_copies and not getattr(method, "counts_copies", False)
    arrangement = team.lead(lambda: arrange(features, targets, groups, job.seed, merge))
    features = take(features, arrangement.chosen.to(device))
    backend, tabular = choose_backend(job.search, device), embedding.source == "table"
    unit = normalise_(features)
    return Space(features, backend, job.seed, team, tabular, shows_copies, unit), arrangement


def _knowledge(
    job: Pass,
    labels: Targets,
    rows: np.ndarray,
    used: np.ndarray,
    verified: np.ndarray,
    device: torch.device,
) -> Knowledge:
    """About ``rows``, with the ``used`` codes numbered as the method sees them."""
    places = np.where(np.isin(verified, used), np.searchsorted(used, verified), DROPPED)
    known = torch.from_numpy(np.where(verified == UNREVIEWED, UNREVIEWED, places)).to(device)
    knowledge = Knowledge.of(labels, used, known)
    if job.pred_probs is None:
        return knowledge
    return replace(
        knowledge, pred_probs=torch.from_numpy(job.pred_probs[np.ix_(rows, used)]).to(device)
    )


def _checked(verdict: Verdict, labels: np.ndarray, are_classes: bool) -> Verdict:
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
        suggested=column("suggested", labels, np.int64) if are_classes else verdict.suggested,
        sure=column("sure", np.zeros_like(labels), bool),
        predicted=column("predicted", labels, np.int64),
        agreement=column("agreement", np.ones_like(labels), np.float32),
    )
