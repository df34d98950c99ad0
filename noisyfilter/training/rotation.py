"""Serving doubtful samples in turns, while the model is not seen to memorise them.

A model that learns from scratch under augmentation hardly remembers a label that it meets now
and then. It loses more by never meeting the hard samples whose labels are right. So each doubtful
sample is served with the chance that its label is right. Those draws are also an experiment: if the
features come to side with the labels that luck served more often, the model does memorise.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from noisyfilter.decide.acting import MASK_ABOVE
from noisyfilter.decide.safeguards import spared
from noisyfilter.results.findings import Findings

# Turns end once serving a sample in every epoch would raise the features' agreement with its
# label by this much, at this many standard errors.
MEMORISED_GAIN, SIGNIFICANCE = 0.05, 2.0


class Rotation(NamedTuple):
    """Over so many ``epochs``, how much more often each row was served than its chance said."""

    surplus: torch.Tensor
    epochs: torch.Tensor

    @classmethod
    def start(cls, size: int) -> Rotation:
        return cls(torch.zeros(size), torch.zeros(()))

    @classmethod
    def of(cls, memory: dict[str, torch.Tensor]) -> Rotation | None:
        return cls(memory["surplus"], memory["epochs"]) if "surplus" in memory else None

    def turn(self, findings: Findings, seed: int, epoch: int) -> tuple[Rotation, Findings]:
        """With this epoch's masks."""
        doubtful = (findings.score > MASK_ABOVE) & ~findings.relabeled & ~findings.reviewed
        draws = np.random.default_rng([seed, epoch, 1]).random(len(doubtful))
        masked = doubtful & (draws < findings.score)
        surplus = torch.from_numpy(doubtful * (findings.score - masked))
        masked &= ~spared(findings, masked | findings.relabeled)
        keep = np.where(findings.reviewed, findings.keep, ~masked)
        return Rotation(self.surplus + surplus, self.epochs + 1), replace(findings, keep=keep)

    def shows_memory(self, agreement: np.ndarray, earlier_score: np.ndarray) -> bool:
        """By the slope of the features' ``agreement`` with each label on its surplus."""
        rows = np.flatnonzero(self.surplus.numpy())
        terms = np.stack([self.surplus.numpy()[rows], earlier_score[rows], np.ones(len(rows))], 1)
        if len(rows) <= terms.shape[1]:
            return False
        weights = np.linalg.lstsq(terms, agreement[rows], rcond=None)[0]
        error = (agreement[rows] - terms @ weights).std() / np.linalg.norm(terms[:, 0])
        return bool(weights[0] > max(MEMORISED_GAIN / float(self.epochs), SIGNIFICANCE * error))
