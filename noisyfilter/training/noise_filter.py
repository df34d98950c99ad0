"""The callback that filters a training loader before each epoch."""

import operator
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any
from uuid import uuid4

import numpy as np
import torch

from noisyfilter.data import DatasetSamples
from noisyfilter.data.changes import Fingerprint, row_marks, rows_to_check
from noisyfilter.data.datasets import Reading
from noisyfilter.data.targets import NO_ROW, check_task
from noisyfilter.decide.judging import check_method
from noisyfilter.embed import Pass
from noisyfilter.embed.inputs import InputFeatures
from noisyfilter.methods import Method
from noisyfilter.pipeline import Pipeline, announce, warn
from noisyfilter.results.findings import Findings
from noisyfilter.results.previews import SamplePreviews
from noisyfilter.results.result import Result
from noisyfilter.results.review import Review
from noisyfilter.runtime.checks import check_count
from noisyfilter.runtime.console import is_main_process
from noisyfilter.runtime.devices import default_device
from noisyfilter.runtime.distributed import Team
from noisyfilter.runtime.isolation import autocast_dtype, isolated
from noisyfilter.runtime.storage import digest
from noisyfilter.training import checkpoint
from noisyfilter.training.checkpoint import State
from noisyfilter.training.loaders import epoch_size, team_rows, wrapper_and_split
from noisyfilter.training.memorisation import MemorisationGuard
from noisyfilter.training.passes import Passes
from noisyfilter.training.schedule import refill
from noisyfilter.training.sharding import usable_model
from noisyfilter.training.summary import hold_summary, run_summary

CHANGED = "The dataset's {} changed after the last pass"
DISPLACED = (
    "Another filter has used this FilteredDataset since the last step, and it serves the "
    "decisions of only one at a time. To run filters side by side, wrap the dataset once for each."
)


class NoiseFilter:
    """Finds wrong labels before an epoch, and has the loader mask or relabel them.

    Under ``torch.distributed``, every rank must call ``step`` and ``load_state_dict``.

    Args:
        loader: The training loader, over a :class:`FilteredDataset` or a ``Subset`` of one. Only
            the rows that it draws are judged or changed.
        model: The model in training. Its features are used once they beat the raw inputs.
        task, embed, method, action, seed, search: As for :func:`detect`.
        every: Detect each ``every`` epochs. By default, passes follow the change in the features.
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
        task: str = "auto",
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
        check_task(task)
        check_method(self._pipeline.method, task)
        self._task = task
        if every is not None:
            check_count("every", every)
        if model is not None and not isinstance(model, torch.nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}.")
        self._dataset, self._split = wrapper_and_split(loader)
        self._reading = Reading.of(loader, self._split.batched)
        self._epoch_size = epoch_size(loader, self._reading.batch_size, self._split)
        self._view = view.dataset if isinstance(view, type(self._dataset)) else view
        self._samples = self._read_afresh(seed)
        self._job = Pass(self._samples, self._split.rows, torch.device("cpu"), seed, search, model)
        self._model, self._every, self._review, self._device = model, every, review, device
        self._options = digest(repr((self._pipeline.digest, int(seed), view is None)).encode())
        self._state, self._name = State(), uuid4().hex
        self._marks: np.ndarray | None = None
        self._result: Result | None = None
        self._world: Team | None = None
        self._passes: Passes | None = None
        self._commit(self._state)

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
        displaced = self._dataset._owner != self._name
        if (epoch, self._options) == (self._state.epoch, self._state.options or self._options):
            if displaced:
                self._commit(self._state)
            return
        started = perf_counter()
        with self._working() as model_notes:
            changes = self._follow_changes()
            if displaced and self._state.findings is not None:
                changes.append(DISPLACED)
            state, job = self._state, self._job
            if state.options not in ("", self._options):
                state = replace(state, settings="")
            guard = MemorisationGuard(InputFeatures(job))
            self._passes = self._passes or Passes(self._pipeline, self._every, guard)
            review, missing = self._samples.team.lead(self._read_review)
            state, findings, raised = self._passes.advance(state, epoch, job, review)
            if findings is not None:
                state = replace(state, fingerprint=self._fingerprint(findings))
        if findings is not None:
            row = {"epoch": epoch, **findings.figures(), "seconds": perf_counter() - started}
            state = replace(state, findings=findings, history=[*state.history, row])
        notes = [n for n in (*model_notes, *changes, *missing, *raised) if n not in state.warned]
        self._commit(replace(state, warned=state.warned + notes, options=self._options))
        if epoch != state.first_epoch:
            hold_summary(state)
        if findings is None:
            warn(notes)
        else:
            announce(findings, row["seconds"], notes, f"epoch {epoch}: ")

    def __repr__(self) -> str:
        return f"NoiseFilter: {run_summary(self._state)}"

    def state_dict(self) -> dict[str, Any]:
        """Decisions, history and the embedder's weights, as tensors and plain types."""
        return checkpoint.pack(self._state, self._job.rows)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the decisions. State from other data or other training rows is refused."""
        state, rows = checkpoint.unpack(state_dict)
        with self._working():
            self._follow_changes()
            checkpoint.check_same_data(state, rows, self._samples, self._job.rows)
        self._passes = None
        self._commit(state)

    def __getstate__(self) -> dict[str, Any]:
        """Without what belongs to this process, or can be computed again."""
        return {**vars(self), "_passes": None, "_result": None, "_world": None, "_marks": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _name=uuid4().hex)
        self._commit(self._state)

    def _covers(self, loader: Any) -> bool:
        """Whether another loader serves the same rows of the same dataset in the same way."""
        dataset, split = wrapper_and_split(loader)
        same_batches = Reading.of(loader).collate == self._reading.collate
        same_rows = np.array_equal(split.rows, self._split.rows)
        return dataset is self._dataset and same_batches and same_rows

    def _read_afresh(self, seed: int) -> DatasetSamples:
        wrapper = self._dataset
        options: dict[str, Any] = {"view": self._view, "seed": seed, "ids": wrapper._ids}
        return DatasetSamples(
            wrapper.dataset, wrapper._label_key, self._reading, task=self._task, **options
        )

    @contextmanager
    def _working(self) -> Iterator[list[str]]:
        """Yields what the user should know about the model."""
        device = torch.device(self._device or default_device(self._model))
        autocast, world = autocast_dtype(device), Team.world()
        with isolated(self._job.seed, device), world.together():
            if len(self._dataset) != len(self._samples):
                raise ValueError(
                    f"The dataset had {len(self._samples)} samples when this filter was made, and "
                    f"has {len(self._dataset)} now. Make a new loader and a new NoiseFilter."
                )
            model, notes = usable_model(self._model, self._pipeline.embedder)
            self._job = replace(self._job, device=device, autocast=autocast, model=model)
            if world != self._world:
                self._join(world)
            yield notes

    def _join(self, world: Team) -> None:
        self._samples.join(world)
        rows = team_rows(self._split, self._samples.dataset, world, self._samples.team)
        self._job = replace(self._job, samples=self._samples, rows=rows)
        self._samples.check_labels()
        self._world, self._passes = world, None

    def _follow_changes(self) -> list[str]:
        """If the dataset is no longer the one that was read, withdraw the decisions."""
        marks, world, notes = row_marks(self._dataset.dataset), Team.world(), []
        if changed := next(filter(None, world.exchange(self._change(marks))), None):
            self._dataset._hand_to(self._name)
            if self._state.findings is not None:
                self._check_can_follow(changed)
                notes = [f"{CHANGED.format(changed)}, so it is judged afresh."]
            self._samples = self._read_afresh(self._job.seed)
            self._state = State(history=self._state.history, warned=self._state.warned)
            self._marks = self._world = None
            self._join(world)
        self._marks = marks
        return notes

    def _change(self, marks: np.ndarray) -> str | None:
        """What may have changed since the last pass: "inputs", "labels" or nothing."""
        state, replaced = self._state, self._samples.dataset is not self._dataset.dataset
        if state.findings is None:  # A step that failed has left labels that nothing vouches for.
            return "labels" if replaced or self._marks is not None else None
        samples = self._read_afresh(self._job.seed) if replaced else self._samples
        if state.fingerprint and not state.fingerprint.matches(samples.current_inputs):
            return "inputs"
        rows = rows_to_check(marks, self._marks, state.epoch or 0)
        return "labels" if replaced or not samples.has_same_labels(rows) else None

    def _check_can_follow(self, changed: str) -> None:
        if self._reading.persistent:
            cause = "the loader's persistent workers keep the copy that they started with"
        elif changed == "inputs" and (self._view is not None or self._dataset._ids is not None):
            cause = "its view= or ids= may no longer belong to the same rows"
        else:
            return
        raise ValueError(
            f"{CHANGED.format(changed)}, and {cause}. Wrap it again, and make a new loader and a "
            "new NoiseFilter."
        )

    def _fingerprint(self, findings: Findings) -> Fingerprint | None:
        # A mislabeled sample stands out in its class, and so would any other of its true class.
        rows = self._job.rows[~findings.flagged[self._job.rows]]
        if not len(rows):
            return None
        classes = findings.labels.class_of(findings.labels.codes[rows])
        return Fingerprint.of(self._samples.current_inputs, rows, classes)

    def _read_review(self) -> tuple[Review, list[str]]:
        if self._review is None:
            return Review(), []
        if not os.path.exists(self._review):
            return Review(), [f"There is no review at {self._review} yet; going on without."]
        return Review.load(self._review), []

    def _commit(self, state: State) -> None:
        rows = sources = label_rows = self._job.rows
        findings, edits = state.findings, []
        if findings is not None and self._pipeline.action != "report":
            sources = refill(findings, rows, self._job.seed, state.epoch or 0)
            label_rows = findings.labels.rows_with(findings.assigned)[rows]
            edits = list(map(findings.labels.edit, findings.assigned[rows[label_rows == NO_ROW]]))
        if self._dataset._owner != self._name:
            self._dataset._hand_to(self._name)
        self._dataset._serve(rows, sources, label_rows, edits)
        self._dataset._reminder.wind(rows, self._epoch_size if is_main_process() else 0)
        if state.history is not self._state.history or findings is not self._state.findings:
            self._result = None
        self._state = state
