"""The default method: evidence that excludes a sample's own label, seen through estimated noise."""

from dataclasses import dataclass, replace

import torch

from noisyfilter.methods.contract import Verdict
from noisyfilter.methods.noise_model import anchors, restraint
from noisyfilter.methods.noise_model.evidence import Witnesses
from noisyfilter.methods.noise_model.posterior import (
    LOOSE,
    Belief,
    first_guess,
    fit_belief,
    label_odds,
)
from noisyfilter.methods.noise_model.transitions import Transitions, uniform_transitions
from noisyfilter.methods.outliers import remoteness
from noisyfilter.methods.signal import BETTER_FEATURES, NO_SIGNAL, beats_chance
from noisyfilter.search import Space

SURE = 0.8
# Separation, from 0 (chance) to 1, at which all disagreement on clear samples counts as noise.
TRUSTED = 0.77
# A model loses little by skipping what its own features reject. They are trusted sooner, once
# more noise than PLAIN_NOISE is undeniable.
TRUSTED_WHEN_LEARNT, PLAIN_NOISE = 0.62, 0.05
# Below this, not even labels that overlap cannot explain are flagged.
USABLE = 0.55

OVERLAP = "the classes overlap too much in these features to tell noise from hard samples. "


@dataclass(frozen=True)
class NoiseModel:
    """Estimates the noise process, and from it the probability that each label is wrong.

    A label is flagged when it is more likely wrong than right. Where the features cannot tell
    noise from overlap, it flags less or nothing, and says so. See ``docs/noise-model.md``.

    >>> import numpy as np, noisyfilter as nf
    >>> labels = np.arange(300) % 3
    >>> x = np.random.default_rng(0).normal(size=(300, 3)) + 10 * np.eye(3)[labels]
    >>> labels[7] = 0
    >>> np.flatnonzero(nf.detect(x, labels, method=nf.NoiseModel()).flagged).tolist()
    [7]
    """

    def judge(self, space: Space, labels: torch.Tensor) -> Verdict:
        verdict = weigh(Witnesses(space, int(labels.max()) + 1), labels, space.learnt)
        if not verdict.calibrated:
            return verdict
        remote, outlier = remoteness(space, labels)
        return replace(
            verdict,
            flagged=verdict.flagged | outlier,
            score=torch.where(outlier, verdict.score.clamp(min=0.5), verdict.score),
            sure=verdict.sure & ~remote,
        )


def weigh(witnesses: Witnesses, labels: torch.Tensor, learnt: bool = False) -> Verdict:
    classes, evidence = witnesses.classes, witnesses.evidence(labels)
    prior = torch.bincount(labels, minlength=classes) / len(labels)
    no_noise = uniform_transitions(0.0, prior)
    guess = first_guess(evidence)
    growth = torch.ones_like(guess.hardness)

    def held_back(note: str) -> Verdict:
        belief = fit_belief(evidence, labels, no_noise, guess)
        predicted = None if note == NO_SIGNAL else belief.predicted
        score, suggested, _ = _posterior(belief, labels, no_noise, growth)
        return Verdict(
            torch.zeros_like(labels).bool(), score, suggested, None, predicted, note=note
        )

    # Before any fit: fitted weights could find signal in the very labels they were fitted to.
    if not beats_chance(guess.predicted, labels):
        return held_back(NO_SIGNAL)

    noise = anchors.rough_noise(guess, labels, prior)
    belief = fit_belief(evidence, labels, noise, guess, penalty=LOOSE)
    note = None
    undeniable = restraint.undeniable_rate(belief, labels, classes)
    needed = TRUSTED_WHEN_LEARNT if learnt and undeniable > PLAIN_NOISE else TRUSTED
    if restraint.separation(belief, labels, classes) >= needed:
        noise = anchors.refined_noise(belief, labels, noise)
        growth = anchors.noise_growth(belief, labels, noise)
        belief = fit_belief(evidence, labels, noise, belief, growth)
    else:
        noise = uniform_transitions(min(undeniable, 0.9), prior)
        belief = (
            fit_belief(evidence, labels, noise, belief, penalty=LOOSE) if undeniable else belief
        )
        if not undeniable or restraint.confidence(belief, classes) < USABLE:
            return held_back(f"Left the labels alone: {OVERLAP}{BETTER_FEATURES}")
        note = f"Flagged only the clearest errors: {OVERLAP}{BETTER_FEATURES}"

    score, suggested, certainty = _posterior(belief, labels, noise, growth)
    if growth.max() > growth.min():
        # Errors that follow the features are partly learnt as truth. A second opinion, learnt
        # from the corrected labels, gets half the say.
        corrected = torch.where(score > 0.5, suggested, labels)
        evidence = witnesses.evidence(corrected, belief.candidates)
        second = fit_belief(evidence, corrected, no_noise, belief)
        belief = Belief(belief.candidates, (belief.logits + second.logits) / 2)
        score, suggested, certainty = _posterior(belief, labels, noise, growth)

    # A class with no region of its own would be read as another's errors, and be swallowed.
    established, disputed = restraint.territories(belief.predicted, labels, classes)
    score = torch.where(established[labels] & ~disputed, score, score / 2)
    sure = (certainty > SURE) & established[suggested]
    return Verdict(
        score > 0.5, score, suggested, sure, belief.predicted, calibrated=True, note=note
    )


def _posterior(
    belief: Belief, labels: torch.Tensor, noise: Transitions, growth: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The chance that each label is wrong, the likeliest other class, and that class's chance."""
    right, wrong = label_odds(belief.candidates, labels, noise)
    right = (belief.probabilities * right).sum(dim=1)
    wrong = belief.probabilities * wrong * growth[:, None]
    total = (right + wrong.sum(dim=1)).clamp(min=1e-30)
    best = wrong[:, : belief.candidates.shape[1]].max(dim=1, keepdim=True)
    suggested = belief.candidates.gather(1, best.indices)[:, 0]
    return wrong.sum(dim=1) / total, suggested, best.values[:, 0] / total
