"""From evidence to a verdict, going as far as the features allow."""

from dataclasses import replace
from typing import NamedTuple

import torch

from noisyfilter.methods.contract import Verdict
from noisyfilter.methods.noise_model import anchors, restraint
from noisyfilter.methods.noise_model.evidence import Evidence, Witnesses
from noisyfilter.methods.noise_model.posterior import (
    LOOSE,
    Belief,
    first_guess,
    fit_belief,
    label_odds,
)
from noisyfilter.methods.noise_model.transitions import Transitions, uniform_transitions
from noisyfilter.methods.signal import BETTER_FEATURES, NO_SIGNAL, beats_chance

# The chance of being right from which a suggestion is trained on.
SURE = 0.8
# Separation, from 0 (chance) to 1, at which all disagreement on clear samples counts as noise.
TRUSTED = 0.77
# With plainly noisy labels, a model gains by skipping what its own features firmly reject, even
# weak ones. Its own relabels teach it nothing new, and entrench its mistakes unless it is good.
MASK_FROM, RELABEL_FROM = 0.62, 0.87
PLAIN_NOISE, FIRMLY_WRONG = 0.05, 0.7
# A young model also rejects the hard samples that it has yet to learn. Its suspects are scored
# before they are masked, in case it has memorised them by then.
SCORE_FROM_EPOCH, MASK_FROM_EPOCH = 5, 10
# Below this confidence, not even labels that overlap cannot explain are flagged.
USABLE = 0.55
# Relearning stops when a round changes less than this share of the labels.
MAX_ROUNDS, SETTLED = 3, 0.015

WHY = "the classes overlap too much in these features to tell noise from hard samples. "
CLEAREST_ONLY = f"Flagged only the clearest errors: {WHY}{BETTER_FEATURES}"
LEFT_ALONE = f"Left the labels alone: {WHY}{BETTER_FEATURES}"


class Account(NamedTuple):
    """How the given labels came about: true classes, the noise, and its growth by sample."""

    belief: Belief
    noise: Transitions
    growth: torch.Tensor | float = 1.0

    def posterior(self, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The chance that each label is wrong, the likeliest other class, and its chance."""
        candidates, probabilities = self.belief.candidates, self.belief.probabilities
        right, wrong = label_odds(candidates, labels, self.noise)
        right = (probabilities * right).sum(dim=1) / self.growth
        wrong = probabilities * wrong
        total = (right + wrong.sum(dim=1)).clamp(min=1e-30)
        best = wrong[:, : candidates.shape[1]].max(dim=1, keepdim=True)
        suggested = candidates.gather(1, best.indices)[:, 0]
        return wrong.sum(dim=1) / total, suggested, best.values[:, 0] / total


def weigh(witnesses: Witnesses, labels: torch.Tensor, model_epochs: int = 0) -> Verdict:
    classes, evidence = witnesses.classes, witnesses.evidence(labels)
    prior = torch.bincount(labels, minlength=classes) / len(labels)
    guess = first_guess(evidence)

    def uniform(rate: float, earlier: Belief) -> Account:
        noise = uniform_transitions(min(rate, 0.9), prior)
        return Account(fit_belief(evidence, labels, noise, earlier, penalty=LOOSE), noise)

    # Before any fit: fitted weights could find signal in the very labels they were fitted to.
    if not beats_chance(guess.predicted, labels):
        score, suggested, _ = uniform(0, guess).posterior(labels)
        return Verdict(torch.zeros_like(labels).bool(), score, suggested, note=NO_SIGNAL)

    noise = anchors.rough_noise(guess, labels, prior)
    belief = fit_belief(evidence, labels, noise, guess, penalty=LOOSE)
    separation = restraint.separation(belief, labels, classes)
    undeniable = restraint.undeniable_rate(belief, labels, classes)
    masks_only = undeniable > PLAIN_NOISE and MASK_FROM <= separation < RELABEL_FROM

    def full() -> Verdict:
        return _verdict(_full_account(witnesses, evidence, labels, belief, noise), labels)

    if masks_only and model_epochs >= MASK_FROM_EPOCH:
        found = full()
        return replace(found, flagged=found.score > FIRMLY_WRONG, sure=None, note=CLEAREST_ONLY)
    if separation >= TRUSTED:
        return full()
    found = _cautious_verdict(uniform(undeniable, belief), labels, undeniable)
    if masks_only and model_epochs >= SCORE_FROM_EPOCH:
        return replace(found, score=full().score, calibrated=False)
    return found


def _cautious_verdict(account: Account, labels: torch.Tensor, undeniable: float) -> Verdict:
    if undeniable and restraint.confidence(account.belief, len(account.noise.rate)) >= USABLE:
        # Weak features can rule a label out, but not tell the right one.
        return replace(_verdict(account, labels), sure=None, note=CLEAREST_ONLY)
    score, suggested, _ = account.posterior(labels)
    nothing, predicted = torch.zeros_like(labels).bool(), account.belief.predicted
    return Verdict(nothing, score, suggested, None, predicted, note=LEFT_ALONE)


def _full_account(
    witnesses: Witnesses,
    evidence: Evidence,
    labels: torch.Tensor,
    belief: Belief,
    noise: Transitions,
) -> Account:
    noise = anchors.refined_noise(belief, labels, noise)
    growth = anchors.noise_growth(belief, labels, noise)
    account = Account(fit_belief(evidence, labels, noise, belief, growth), noise, growth)
    # Errors that follow the features are partly learnt as truth: learn again without them.
    learnt_from, no_noise = labels, uniform_transitions(0, noise.prior)
    for _round in range(MAX_ROUNDS if growth.max() > growth.min() else 0):
        score, suggested, _ = account.posterior(labels)
        corrected = torch.where(score > 0.5, suggested, labels)
        if (corrected != learnt_from).float().mean() < SETTLED:
            break
        learnt_from, evidence = corrected, witnesses.evidence(corrected, evidence.candidates)
        account = account._replace(belief=fit_belief(evidence, corrected, no_noise, account.belief))
    return account


def _verdict(account: Account, labels: torch.Tensor) -> Verdict:
    score, suggested, certainty = account.posterior(labels)
    predicted = account.belief.predicted
    # A class with no region of its own would be read as another's errors, and be swallowed.
    established, disputed = restraint.territories(predicted, labels, len(account.noise.rate))
    score = torch.where(established[labels] & ~disputed, score, score / 2)
    sure = (certainty > SURE) & established[suggested]
    return Verdict(score > 0.5, score, suggested, sure, predicted, calibrated=True)
