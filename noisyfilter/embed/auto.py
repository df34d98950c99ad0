"""The choice behind ``embed="auto"``: the inputs, the model's features, or both."""

from dataclasses import dataclass

import torch

from noisyfilter.data.samples import NonFiniteError
from noisyfilter.embed.contract import Embedder, Embedding, Pass
from noisyfilter.embed.inputs import InputFeatures
from noisyfilter.embed.model import ModelFeatures, is_lazy
from noisyfilter.embed.preparing import scoring_set
from noisyfilter.embed.scoring import best_of
from noisyfilter.runtime.devices import stage_device

INPUTS, MODEL, BOTH = range(3)
# The model has seen the labels that it is scored on, and the inputs have not.
OPTIMISM = 1.1


@dataclass(frozen=True)
class Auto(Embedder):
    """Compares the three on a sample, and computes only the winner for all rows."""

    def embed(self, job: Pass) -> Embedding:
        inputs = job.inputs or InputFeatures(job)
        if not _has_model(job):
            return inputs.whole
        if failure := _failure(job):
            note = (
                f"Could not run the model on the loader's batches ({failure}), so only the inputs "
                "are used. To use the model, pass embed= a function from a batch to features."
            )
            return inputs.whole._replace(notes=(note,))
        # Trees read a table as well as a network does, and have not seen the label that they judge.
        if inputs.sample and inputs.sample.source == "table":
            return inputs.whole
        sample, embed_all = ModelFeatures().fitted(job)
        if inputs.sample is None:
            return embed_all()
        views, scoring = (inputs.sample.features, sample), scoring_set(job)

        def choose() -> tuple[int, bool]:
            plain, learnt = (view[scoring.rows].to(stage_device(job.device)) for view in views)
            scores = list(map(scoring.score, (plain, learnt, torch.cat([learnt, plain], dim=1))))
            # A model that trails the inputs must add much to repay its run over all rows.
            scores[BOTH] /= OPTIMISM if scores[MODEL] < scores[INPUTS] else 1
            scores[MODEL] /= OPTIMISM
            return best_of(scores, len(scoring.rows)), scores[MODEL] < scores[INPUTS]

        choice, untrained = job.samples.team.lead(choose) if scoring.usable else (MODEL, False)
        if choice != BOTH:
            return embed_all() if choice == MODEL else inputs.whole._replace(untrained=untrained)
        learnt, plain = embed_all(), inputs.whole
        features = torch.cat([learnt.features, plain.features.to(learnt.features.device)], dim=1)
        description = f"{learnt.description} and {plain.description}"
        return Embedding(features, description, plain.source, (), learnt.weights, untrained)

    def preview(self, job: Pass, count: int) -> torch.Tensor | None:
        usable = _has_model(job) and not _failure(job)
        return ModelFeatures().preview(job, count) if usable else None


def _has_model(job: Pass) -> bool:
    # Running a lazy model would set it up. It is ready by the next pass.
    return job.model is not None and not is_lazy(job.model)


def _failure(job: Pass) -> str | None:
    """Some loops reshape a batch before the model sees it, and then we cannot run it."""
    failure = None
    with job.samples.alone():
        try:
            ModelFeatures().preview(job, 4)
        except NonFiniteError:
            pass
        except (RuntimeError, TypeError, ValueError, AttributeError, LookupError) as error:
            failure = f"{type(error).__name__}: {error}"
    return next(filter(None, job.samples.team.exchange(failure)), None)
