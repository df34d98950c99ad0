"""What protects small and contested classes, whatever the method."""

import numpy as np

from noisyfilter.findings import Findings
from noisyfilter.labels import UNLABELED, Labels

# Smaller classes are left alone, and no class is cut below this size.
MIN_CLASS_SIZE = 4
MIN_SAMPLES = 10
CONFLICT_SHARE, CONFLICT_SIZE = 0.4, 10


def judgeable(codes: np.ndarray, labels: Labels, notes: list[str]) -> np.ndarray:
    """Positions of the labelled samples in classes large enough to judge, if there are enough."""
    sizes = np.bincount(codes[codes != UNLABELED], minlength=len(labels.classes))
    places = np.flatnonzero(np.append(sizes, 0)[codes] >= MIN_CLASS_SIZE)
    tiny = np.flatnonzero((sizes > 0) & (sizes < MIN_CLASS_SIZE))
    if len(places) < MIN_SAMPLES or (sizes >= MIN_CLASS_SIZE).sum() < 2:
        notes.append(
            f"Left the labels alone: judging them takes {MIN_SAMPLES} samples, in at least two "
            f"classes of {MIN_CLASS_SIZE} or more. Got {sizes.sum()} labelled sample(s) in "
            f"{(sizes > 0).sum()} class(es)."
        )
        return places[:0]
    if len(tiny):
        names = ", ".join(repr(labels.names[code]) for code in tiny[:10])
        notes.append(
            f"Kept {len(tiny)} class(es) with fewer than {MIN_CLASS_SIZE} samples unjudged: "
            f"{names}{', ...' if len(tiny) > 10 else ''}."
        )
    return places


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


def spare_classes(findings: Findings, rows: np.ndarray) -> None:
    """Give each class that would all but vanish its least suspect samples back."""
    rows = rows[findings.judged[rows]]
    codes = findings.labels.codes
    changed = (~findings.keep | findings.relabeled)[rows]
    left = np.bincount(codes[rows[~changed]], minlength=len(findings.labels.classes))
    for code in np.unique(codes[rows[changed]][left[codes[rows[changed]]] < MIN_CLASS_SIZE]):
        lost = rows[changed & (codes[rows] == code)]
        spared = lost[np.argsort(findings.score[lost], kind="stable")][
            : MIN_CLASS_SIZE - left[code]
        ]
        findings.keep[spared], findings.assigned[spared] = True, code
