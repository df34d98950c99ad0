"""The callback that filters a training loader before each epoch."""

import operator
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import torch

from noisyfilter.data import DatasetSamples
from noisyfilter.embed import Pass
from noisyfilter.embed.inputs import InputFeatures
from noisyfilter.methods import Method
from noisyfilter.pipeline import Pipeline, announce, warn
from noisyfilter.results.previews import SamplePreviews
from noisyfilter.results.result import Result
from noisyfilter.results.review import Review
from noisyfilter.runtime.checks import check_count
from noisyfilter.runtime.devices import default_device
from noisyfilter.runtime.distributed import Team
from noisyfilter.runtime.isolation import autocast_dtype, isolated
from noisyfilter.training import checkpoint
from noisyfilter.training.checkpoint import State
from noisyfilter.training.loaders import training_rows
from noisyfilter.training.memorisation import MemorisationGuard
from noisyfilter.training.passes import Passes
from noisyfilter.training.schedule import refill


class NoiseFilter:
    """Finds wrong labels before an epoch, and has the loader mask or relabel them.

    Under ``torch.distributed``, every rank must call ``step`` and ``load_state_dict``.

    Args:
        loader: The training loader, over a :class:`FilteredDataset` or a ``Subset`` of one. Only
            the rows that it draws are judged or changed.
        model: The model in training. Its features are used once they beat the raw inputs.
        embed, method, action, seed, search: As for :func:`detect`.
        every: Detect each ``every`` epochs. By default, passes get rarer as training goes on.
        view: The same samples as the wrapped dataset, without random augmentation, to embed.
        review: A file of verdicts from the report page. It is read again before each epoch.
        device: Where to compute. By default the model's device, else CUDA where there is one.

    Attributes:
        history: One dict a pass: epoch, flagged, relabeled, masked, noise_rate and seconds.
    """

    def __init__(
        self,
        loader: Any,
        model: torch.nn.Module | None = None,
        *,
        embed: Any = "auto",
        method: str | Method = "auto",
        action: str = "auto",
        every: int | None = None,
        seed: int = 0,
        view: Any = None,
        review: str | os.PathLike[str] | None = None,
        search: str = "auto",
        device: str | torch.device | None = None,
    ) -> None:
        self._pipeline = Pipeline.of(embed, method, action, seed)
        if every is not None:
            check_count("every", every)
        if model is not None and not isinstance(model, torch.nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}.")
        self._dataset, rows = training_rows(loader)
        source, label = self._dataset.dataset, self._dataset._label_key
        view = view.dataset if isinstance(view, type(self._dataset)) else view
        self._samples = DatasetSamples(source, label, loader, view=view, seed=seed)
        self._job = Pass(self._samples, rows, torch.device("cpu"), seed, search, model)
        self._every, self._review, self._device = every, review, device
        self._state = State()
        self._result: Result | None = None
        self._world: Team | None = None
        self._passes: Passes | None = None

    @property
    def result(self) -> Result:
        """The latest decisions. Row i is about sample i of the FilteredDataset."""
        if self._state.findings is None:
            raise RuntimeError("There is no result yet: call step(epoch) first.")
        if self._result is None:
            self._result = Result(self._state.findings, SamplePreviews(self._samples), self.history)
        return self._result

    @property
    def history(self) -> list[dict[str, Any]]:
        return list(self._state.history)

    def step(self, epoch: int) -> None:
        """Call before iterating the loader. A second call for the same epoch does nothing."""
        epoch = operator.index(epoch)
        check_count("epoch", epoch, low=0)
        if epoch == self._state.epoch:
            return
        started = perf_counter()
        with self._working():
            job = self._job
            guard = MemorisationGuard(InputFeatures(job))
            self._passes = self._passes or Passes(self._pipeline, self._every, guard)
            review, missing = self._samples.team.lead(self._read_review)
            state, findings, raised = self._passes.advance(self._state, epoch, job, review)
        if findings is not None:
            row = {"epoch": epoch, **findings.figures(), "seconds": perf_counter() - started}
            state = replace(state, findings=findings, history=[*state.history, row])
        notes = [note for note in (*missing, *raised) if note not in state.warned]
        self._commit(replace(state, warned=state.warned + notes))
        if findings is None:
            warn(notes)
        else:
            announce(findings, row["seconds"], notes, f"epoch {epoch}: ")

    def state_dict(self) -> dict[str, Any]:
        """Decisions, history and the embedder's weights, as tensors and plain types."""
        return checkpoint.pack(self._state, self._job.rows)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the decisions. State from other data or other training rows is refused."""
        state, rows = checkpoint.unpack(state_dict)
        with self._working():
            if state.findings is not None:
                checkpoint.check_same_data(state.findings, rows, self._samples, self._job.rows)
        self._passes = None
        self._commit(state)

    def _covers(self, loader: Any) -> bool:
        """Whether another loader serves the same rows of the same dataset in the same way."""
        dataset, rows = training_rows(loader)
        same_batches = self._samples.collates_like(loader)
        return dataset is self._dataset and same_batches and np.array_equal(rows, self._job.rows)

    @contextmanager
    def _working(self) -> Iterator[None]:
        device = torch.device(self._device or default_device(self._job.model))
        self._job = replace(self._job, device=device, autocast=autocast_dtype(device))
        world = Team.world()
        with isolated(self._job.seed, device), world.together():
            if world != self._world:
                self._job = replace(self._job, rows=self._samples.join(world, self._job.rows))
                self._samples.check_labels()
                self._world, self._passes = world, None
            yield

    def _read_review(self) -> tuple[Review, list[str]]:
        if self._review is None:
            return Review(), []
        if not os.path.exists(self._review):
            return Review(), [f"There is no review at {self._review} yet; going on without."]
        return Review.load(self._review), []

    def _commit(self, state: State) -> None:
        rows = sources = label_rows = self._job.rows
        findings = state.findings
        if findings is not None and self._pipeline.action != "report":
            sources = refill(findings, rows, self._job.seed, state.epoch or 0)
            label_rows = findings.labels.rows_with(findings.assigned)[rows]
        self._dataset._serve(rows, sources, label_rows)
        if state.history is not self._state.history:
            self._result = None
        self._state = state
