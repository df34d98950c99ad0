"""The best view of the inputs themselves."""

from dataclasses import dataclass
from functools import cached_property

from noisyfilter.data.samples import NonFiniteError
from noisyfilter.data.tensors import Stack, UnreadableInputError
from noisyfilter.embed.contract import Embedding, Pass, source_of
from noisyfilter.embed.preparing import SAMPLE_ROWS, prepare
from noisyfilter.embed.views import View


@dataclass(frozen=True, eq=False)
class InputFeatures:
    """Each part is computed on first use. They never change, so one serves all passes of a run."""

    job: Pass

    @cached_property
    def sample(self) -> Embedding | None:
        """Of the rows ``job.sample(SAMPLE_ROWS)``. None if only a model can read the inputs."""
        try:
            return self._fitted[0]
        except UnreadableInputError, NonFiniteError:  # A model may well cope with either.
            return None

    @cached_property
    def whole(self) -> Embedding:
        (sample, prepared, stack), job = self._fitted, self.job
        if len(sample.features) == len(job.rows):
            return sample
        features = job.samples.map(prepared.apply, job.rows, stack)
        # Beside a model they wait on the host: the device is for training.
        return sample._replace(features=features if job.model is None else features.cpu())

    @cached_property
    def _fitted(self) -> tuple[Embedding, View, Stack]:
        job, stack = self.job, self.job.stack()
        raw = job.samples.read(job.rows[job.sample(SAMPLE_ROWS)], stack)
        prepared = prepare(job, raw)
        name = f"the inputs, {prepared.name}"
        return Embedding(prepared.apply(raw).cpu(), name, source_of(stack)), prepared, stack
