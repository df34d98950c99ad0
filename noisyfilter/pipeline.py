"""One pass, stage by stage, and ``detect``, which runs one on arrays."""

import os
import re
import warnings
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
import torch

from noisyfilter.data import ArraySamples, Samples
from noisyfilter.data.arrays import frame_samples
from noisyfilter.data.columns import is_frame
from noisyfilter.data.probabilities import read_pred_probs, regrouped
from noisyfilter.data.targets import check_task, read_targets
from noisyfilter.decide.acting import ACTIONS, act
from noisyfilter.decide.judging import Judgement, check_method, judge
from noisyfilter.decide.leaks import find_leaks
from noisyfilter.decide.meanings import settled
from noisyfilter.decide.safeguards import MIN_SAMPLES
from noisyfilter.embed import Embedder, Embedding, Pass, choose_embedder
from noisyfilter.embed.direct import Probabilities
from noisyfilter.methods import Method, NoiseModel, choose_method
from noisyfilter.results.findings import Findings
from noisyfilter.results.placing import place
from noisyfilter.results.previews import SamplePreviews
from noisyfilter.results.result import Result
from noisyfilter.results.review import Review, overruled
from noisyfilter.runtime.checks import check_count
from noisyfilter.runtime.console import is_main_process, logger
from noisyfilter.runtime.devices import default_device
from noisyfilter.runtime.isolation import autocast_dtype, isolated
from noisyfilter.runtime.storage import digest
from noisyfilter.search import choose_backend


@dataclass(frozen=True)
class Pipeline:
    embedder: Embedder
    method: Method
    action: str

    @classmethod
    def of(cls, embed: Any, method: str | Method, action: str, seed: int) -> Pipeline:
        if action not in ACTIONS:
            raise ValueError(f"action must be one of {ACTIONS}, got {action!r}.")
        check_count("seed", seed, low=0, high=2**63 - 1)
        return cls(choose_embedder(embed), choose_method(method), action)

    @property
    def digest(self) -> str:
        """The same in every run with these settings."""
        return digest(_described(self).encode())

    def preview(self, job: Pass, count: int) -> torch.Tensor | None:
        return self.embedder.preview(job, count) if len(job.rows) >= MIN_SAMPLES else None

    def embed(self, job: Pass) -> Embedding | None:
        choose_backend(job.search, job.device)  # A missing extra should not wait for the features.
        return self.embedder.embed(job) if len(job.rows) >= MIN_SAMPLES else None

    def decide(
        self, job: Pass, embedding: Embedding | None, judgement: Judgement, review: Review
    ) -> Findings:
        findings = act(judgement, self.action)
        about = {**findings.about, "method": _described(self.method), "action": self.action}
        notes = [*job.samples.notes, *(embedding.notes if embedding else ()), *findings.notes]
        return overruled(replace(findings, about=about, notes=notes), review, job.rows)


def _described(stage: object) -> str:
    """A repr without memory addresses."""
    return re.sub(r" at 0x\w+", "", repr(stage))


def announce(findings: Findings, seconds: float, notes: list[str], prefix: str = "") -> None:
    """Warn of the notes, and log the pass in one line."""
    warn(notes)
    if is_main_process():
        line = "%(prefix)sflagged %(flagged)d of %(judged)d, relabeled %(relabeled)d, "
        figures = {"prefix": prefix, "judged": findings.judged.sum(), "seconds": seconds}
        logger.info(line + "masked %(masked)d, %(seconds).1f s", findings.figures() | figures)


def warn(notes: list[str]) -> None:
    for note in notes if is_main_process() else ():
        warnings.warn(f"noisyfilter: {note}", stacklevel=4)


def detect(
    x: Any,
    labels: Any,
    *,
    task: str = "auto",
    pred_probs: Any = None,
    ids: Any = None,
    split: Any = None,
    show: Any = None,
    embed: Any = "auto",
    method: str | Method = "auto",
    action: str = "auto",
    seed: int = 0,
    review: str | os.PathLike[str] | None = None,
    search: str = "auto",
    device: str | torch.device | None = None,
) -> Result:
    """Find the wrong labels in data that is in memory.

    Args:
        x: An array, tensor, data frame or SciPy sparse matrix with one row or image a sample.
            It may be None if ``pred_probs`` is given.
        labels: A class, a set of tags, or numbers for each sample. None and NaN mean unlabeled.
            If ``x`` is a data frame, this may name its column, and so may ``ids`` and ``split``.
        task: ``"multiclass"``, ``"multilabel"`` or ``"regression"``. By default, fractional
            numbers mean regression, and multi-hot rows or lists of tags mean multi-label.
        pred_probs: Class probabilities from a model that did not train on that sample, such as
            cross-validation gives, with columns in sorted class order. They are further evidence.
        ids: A stable key for each sample, by which verdicts find it. By default a file's path, a
            data frame's own index, or else the row.
        split: The split of each sample, such as ``"train"`` and ``"test"``, to find leaks.
        show: What the page shows in place of ``x``: texts, images, image paths or a data frame.
        embed: ``"auto"``, an embedder such as :class:`PCA`, a function from a batch to
            features, or None to use ``x`` as it is.
        method: ``"auto"``, ``"krng"``, ``"srng"``, ``"dbscan"``, or a method object.
        action: ``"auto"`` relabels when sure and masks otherwise. ``"mask"`` never relabels.
            ``"report"`` changes nothing.
        seed: The same seed gives the same result.
        review: A file of verdicts from the report page. They are never overridden.
        search: ``"auto"``, ``"faiss-cpu"``, ``"faiss-gpu"`` or ``"torch"``.
        device: Where to compute. By default, CUDA where there is one.
    """
    started = perf_counter()
    pipeline = Pipeline.of(embed, method, action, seed)
    check_task(task)
    if x is None and pred_probs is None:
        raise TypeError("detect needs x, pred_probs or both; got None for each.")
    if pred_probs is not None and not isinstance(pipeline.method, NoiseModel):
        raise ValueError(f"Only the default method takes pred_probs, got method={method!r}.")
    verdicts = Review() if review is None else Review.load(review)
    if is_frame(x):
        samples: Samples = frame_samples(x, labels, task=task, ids=ids, split=split, show=show)
    elif x is None:
        pipeline = replace(pipeline, embedder=Probabilities())
        columns = read_pred_probs(pred_probs, read_targets(labels, task))[0]
        samples = ArraySamples(columns, labels, task=task, ids=ids, split=split, show=show)
    else:
        samples = ArraySamples(x, labels, task=task, ids=ids, split=split, show=show)
    if pred_probs is not None:
        pred_probs, classes = read_pred_probs(pred_probs, samples.labels())
        samples = samples.relabelled(classes)
    device = default_device(x) if device is None else torch.device(device)
    job = Pass(samples, np.arange(len(samples)), device, seed, search, pred_probs=pred_probs)
    result = audit(pipeline, job, verdicts)
    announce(result._findings, perf_counter() - started, result.notes)
    return result


def audit(pipeline: Pipeline, job: Pass, review: Review) -> Result:
    """One pass over all the rows of some data, outside any training."""
    samples = job.samples
    job = replace(job, autocast=autocast_dtype(job.device))
    check_method(pipeline.method, samples.labels().task)
    place(review, samples.labels(), samples.keys)  # A wrong file should fail before the long work.
    with isolated(job.seed, job.device):
        embedding = pipeline.embed(job)
        labels, notes = settled(samples.labels(), embedding)
        if job.pred_probs is not None:
            job = replace(job, pred_probs=regrouped(job.pred_probs, samples.labels(), labels))
        job = replace(job, samples=samples.relabelled(labels))
        judgement = judge(job, embedding, pipeline.method, review)
        findings = pipeline.decide(job, embedding, judgement, review)
        splits = find_leaks(job, embedding)
    findings = replace(findings, splits=splits, notes=[*notes, *findings.notes])
    return Result(findings, SamplePreviews(samples))
