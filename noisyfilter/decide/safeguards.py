"""What protects small and contested classes, whatever the method."""

import numpy as np

from noisyfilter.data.targets import UNLABELED, Targets
from noisyfilter.results.findings import Findings

# Smaller classes are left alone, and no class is cut below this size.
MIN_CLASS_SIZE = 4
MIN_SAMPLES = 10
CONFLICT_SHARE, CONFLICT_SIZE = 0.4, 10


def judgeable(codes: np.ndarray, labels: Targets) -> tuple[np.ndarray, list[str]]:
    """Positions of the labelled samples in classes large enough to judge, and notes on the rest."""
    notes, classes = [], labels.class_of(codes)
    sizes = np.bincount(classes[classes != UNLABELED])
    places = np.flatnonzero(np.append(sizes, 0)[classes] >= MIN_CLASS_SIZE)
    tiny = np.flatnonzero((sizes > 0) & (sizes < MIN_CLASS_SIZE))
    if len(places) < MIN_SAMPLES or np.ptp(codes[places]) == 0:
        notes.append(
            f"Left the labels alone: judging them takes {MIN_SAMPLES} samples that are not all "
            f"labelled alike, and in a class {MIN_CLASS_SIZE} or more. Got {sizes.sum()} labelled "
            f"sample(s) with {len(np.unique(codes[codes != UNLABELED]))} different label(s)."
        )
        return places[:0], notes
    if len(tiny):
        names = ", ".join(repr(labels.names[code]) for code in tiny[:10])
        notes.append(
            f"Kept {len(tiny)} class(es) with fewer than {MIN_CLASS_SIZE} samples unjudged: "
            f"{names}{', ...' if len(tiny) > 10 else ''}."
        )
    return places, notes


def conflicts(
    labels: np.ndarray, predicted: np.ndarray, flagged: np.ndarray, names: list[str]
) -> list[str]:
    """Name pairs of classes whose unflagged samples largely share one region."""
    labels, predicted = labels[~flagged], predicted[~flagged]
    pairs, counts = np.unique(labels * len(names) + predicted, return_counts=True)
    given, other = np.divmod(pairs, len(names))
    sizes = np.minimum(np.bincount(labels)[given], np.bincount(predicted)[other])
    found = (given != other) & (counts > CONFLICT_SHARE * sizes) & (sizes >= CONFLICT_SIZE)
    ends = np.sort(np.stack([given, other], axis=1), axis=1)[found][np.argsort(-counts[found])]
    worst = list(dict.fromkeys(map(tuple, ends.tolist())))[:3]
    listed = ", ".join(f"{names[first]!r} with {names[second]!r}" for first, second in worst)
    advice = "Many samples that look alike carry both labels. They were kept; check them by eye."
    return [f"Classes conflict: {listed}. {advice}"] if worst else []


def spared(findings: Findings, change: np.ndarray) -> np.ndarray:
    """The least suspect samples of each class that ``change`` would all but empty."""
    codes, spare = findings.labels.class_of(findings.labels.codes), np.zeros_like(change)
    left = np.bincount(codes[findings.judged & ~change], minlength=codes.max(initial=0) + 1)
    for code in np.unique(codes[change][left[codes[change]] < MIN_CLASS_SIZE]):
        lost = np.flatnonzero(change & (codes == code))
        least_suspect = lost[np.argsort(findings.score[lost], kind="stable")]
        spare[least_suspect[: MIN_CLASS_SIZE - left[code]]] = True
    return spare
