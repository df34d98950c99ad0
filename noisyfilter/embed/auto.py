"""The choice behind ``embed="auto"``: the inputs, the model's features, or both."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from noisyfilter.embed.contract import Embedder, Embedding, Job, UnusableFeaturesError, source_of
from noisyfilter.embed.model import ModelFeatures, is_lazy
from noisyfilter.embed.preparing import SAMPLE_ROWS, Prepared, prepare, sample_panel
from noisyfilter.embed.scoring import Panel, best_of
from noisyfilter.samples.base import NonFiniteError
from noisyfilter.samples.numbers import UnreadableInputError

MEMORISED = "The model has memorised wrong labels, so its features hide them"
INPUTS, MODEL, BOTH = range(3)
# The model has seen the labels that it is scored on, and the inputs have not.
FLATTERY = 1.1


class _Choice(NamedTuple):
    """``source`` is INPUTS, MODEL or BOTH; or None, if nothing beats the earlier decisions."""

    source: int | None
    model_leads: bool = False
    note: str = ""


class _Inputs:
    """The best view of the inputs. It never changes, so a job works it out once."""

    def __init__(self, job: Job) -> None:
        self._stack = job.stack()
        sample = job.samples.read(job.rows[job.some(SAMPLE_ROWS)], self._stack)
        self._prepared = prepare(job, sample)
        self.sample = self._prepared.apply(sample).cpu()
        self.description = f"the inputs, {self._prepared.name}"
        self.source = source_of(self._stack)
        self._all = self.sample if len(sample) == len(job.rows) else None

    def features(self, job: Job) -> torch.Tensor:
        if self._all is not None:
            return self._all
        features = job.samples.map(self._prepared.apply, job.rows, self._stack)
        if job.model is not None:  # For later passes, on the host: the device is for training.
            self._all = features.cpu()
        return features


@dataclass(frozen=True)
class Auto(Embedder):
    """Compares the views on a sample, and computes only the winner for all rows.

    With ``insist``, the model's features are used unless they have memorised wrong labels.
    """

    model: ModelFeatures = field(default_factory=ModelFeatures)
    insist: bool = False

    def embed(self, job: Job) -> Embedding:
        raw = self._model_sample(job, SAMPLE_ROWS)
        inputs = _inputs(job, needed=raw is None)
        if raw is None:
            assert inputs is not None
            return Embedding(inputs.features(job), inputs.description, inputs.source)

        prepared = prepare(job, raw)
        sample, panel = prepared.apply(raw).cpu(), sample_panel(job)
        choice = job.samples.team.lead(lambda: self._choose(job, panel, inputs, sample))
        if choice.source is None:
            raise UnusableFeaturesError(MEMORISED)
        job.notes += [choice.note] if choice.note else []
        parts, names = [], []
        if choice.source != INPUTS:
            parts.append(sample if len(raw) == len(job.rows) else self._all(job, raw, prepared))
            names.append("the model's features")
        if choice.source != MODEL and inputs is not None:
            parts.append(inputs.features(job))
            names.append(inputs.description)
        features, *others = parts
        if others:
            features = torch.cat([features, others[0].to(features.device)], dim=1)
        source = "features" if inputs is None or choice.source == MODEL else inputs.source
        return Embedding(
            features, " and ".join(names), source, job.epoch if choice.model_leads else 0
        )

    def glance(self, job: Job) -> torch.Tensor | None:
        return self._model_sample(job, 8)

    def _model_sample(self, job: Job, count: int) -> torch.Tensor | None:
        # Running a lazy model would set it up. It is ready by the next pass.
        if not self.insist and (job.model is None or is_lazy(job.model)):
            return None
        if not self.insist and not job.cache.get("model runs"):
            # Some loops reshape a batch before the model sees it, and then we cannot run it.
            failure = next(filter(None, job.samples.team.exchange(self._try_model(job))), None)
            if failure:
                job.notes.append(
                    f"Could not run the model on the loader's batches ({failure}), so only the "
                    "inputs are used. To use the model, pass embed= a function from a batch to "
                    "features."
                )
                return None
            job.cache["model runs"] = True
        return self.model.read(job, job.rows[job.some(count)])

    def _try_model(self, job: Job) -> str | None:
        with job.samples.alone():
            try:
                self.model.read(job, job.rows[job.some(4)])
            except NonFiniteError:
                pass
            except (RuntimeError, TypeError, ValueError, AttributeError, LookupError) as error:
                return f"{type(error).__name__}: {error}"
        return None

    def _all(self, job: Job, raw: torch.Tensor, prepared: Prepared) -> torch.Tensor:
        sampled = job.some(SAMPLE_ROWS)
        others = np.delete(np.arange(len(job.rows)), sampled)
        rest = self.model.read(job, job.rows[others], prepared.apply)
        features = rest.new_empty(len(job.rows), rest.shape[1])
        features[sampled], features[others] = prepared.apply(raw).to(rest.device), rest
        return features

    def _choose(
        self, job: Job, panel: Panel, inputs: _Inputs | None, sample: torch.Tensor
    ) -> _Choice:
        if not panel.usable:
            return _Choice(MODEL)
        model = sample[panel.rows].to(job.device)
        rows = job.rows[job.some(SAMPLE_ROWS)][panel.rows.numpy()]
        trained_on = torch.from_numpy(np.isin(rows, job.trained_on_errors))
        if panel.has_memorised(model, trained_on):
            return _Choice(None)
        if inputs is None:
            return _Choice(MODEL, model_leads=True)
        plain = inputs.sample[panel.rows].to(job.device)
        if "input errors" not in job.cache:
            job.cache["input errors"] = panel.sure_errors(plain)
            job.cache["input score"] = panel.score(plain)
        if panel.has_memorised(model, job.cache["input errors"]):
            return _Choice(INPUTS, note=f"{MEMORISED}; judged by the inputs instead.")
        if inputs.source == "table" and not self.insist:  # Trees read it as well as a network.
            return _Choice(INPUTS)
        scores = [job.cache["input score"], panel.score(model)]
        if self.insist:
            return _Choice(MODEL, scores[MODEL] > scores[INPUTS])
        both = panel.score(torch.cat([model, plain], dim=1))
        source = best_of([scores[INPUTS], scores[MODEL] / FLATTERY, both], len(rows))
        return _Choice(source, scores[MODEL] > scores[INPUTS])


def _inputs(job: Job, needed: bool) -> _Inputs | None:
    if job.cache.get("inputs") is None and (needed or "inputs" not in job.cache):
        inputs = None
        # A model may well cope with inputs that we cannot read, or that have missing values.
        with nullcontext() if needed else suppress(UnreadableInputError, NonFiniteError):
            inputs = _Inputs(job)
        job.cache["inputs"] = inputs
    return job.cache["inputs"]
