"""The callback's state, as tensors and plain types that ``weights_only`` loading accepts."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from noisyfilter.data import DatasetSamples
from noisyfilter.data.changes import Fingerprint
from noisyfilter.results.archive import read_findings, write_findings
from noisyfilter.results.findings import Findings
from noisyfilter.runtime.storage import check_format, digest

FORMAT, VERSION = "noisyfilter-state", 2


class OtherDataError(ValueError):
    """The state belongs to another dataset."""


@dataclass(frozen=True)
class State:
    """What a training run has decided so far.

    Attributes:
        epoch: The last epoch that ``step`` finished.
        first_epoch, last_due: Where the schedule began, and when a pass was last due.
        settings, review, features: Digests of what the findings came from.
        sure_errors: The largest set of rows that any pass found surely wrong.
        weights: What the embedder has fitted.
        memory: What passes carry over from one to the next.
        fingerprint: Of the inputs that the findings are about.
        options: A digest of the filter's arguments.
        warned: The warnings that have been given.
    """

    findings: Findings | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    epoch: int | None = None
    first_epoch: int | None = None
    last_due: int | None = None
    settings: str = ""
    review: str = ""
    features: str = ""
    sure_errors: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    weights: dict[str, torch.Tensor] = field(default_factory=dict)
    warned: list[str] = field(default_factory=list)
    memory: dict[str, torch.Tensor] = field(default_factory=dict)
    fingerprint: Fingerprint | None = None
    options: str = ""

    @property
    def gap(self) -> int:
        """Epochs since a pass was last due."""
        return (self.epoch or 0) - (self.last_due or 0)

    @property
    def run(self) -> int:
        """Epochs since the schedule began."""
        return (self.epoch or 0) - (self.first_epoch or 0)


_PLAIN = ("epoch", "first_epoch", "last_due", "settings", "review", "features", "options")
# Version 1 knew nothing of the inputs, so it is checked by its labels and rows alone.
_ADDED_IN_2: dict[str, Any] = {"memory": {}, "fingerprint": None, "options": ""}


def _rows_digest(rows: np.ndarray) -> str:
    return digest(rows.astype("<i8").tobytes())


def pack(state: State, rows: np.ndarray) -> dict[str, Any]:
    archive = io.BytesIO()
    if state.findings is not None:
        write_findings(archive, state.findings, {})
    return {
        "format": FORMAT,
        "version": VERSION,
        "rows": _rows_digest(rows),
        "findings": torch.from_numpy(np.frombuffer(archive.getbuffer(), np.uint8).copy()),
        "history": [dict(row) for row in state.history],
        "sure_errors": torch.from_numpy(state.sure_errors.copy()),
        "learnt": dict(state.weights),
        "memory": dict(state.memory),
        "fingerprint": state.fingerprint and _packed_fingerprint(state.fingerprint),
        **{name: getattr(state, name) for name in _PLAIN},
    }


def unpack(packed: Mapping[str, Any]) -> tuple[State, str]:
    """The state, and the digest of the training rows."""
    check_format(packed, FORMAT, VERSION, "This state")
    packed = {**_ADDED_IN_2, **packed} if packed["version"] == 1 else packed
    try:
        archive = packed["findings"].cpu().numpy().tobytes()
        state = State(
            read_findings(io.BytesIO(archive), "This state")[0] if archive else None,
            [dict(row) for row in packed["history"]],
            sure_errors=packed["sure_errors"].cpu().numpy(),
            weights={name: value.cpu() for name, value in packed["learnt"].items()},
            memory={name: value.cpu() for name, value in packed["memory"].items()},
            fingerprint=packed["fingerprint"] and _unpacked_fingerprint(packed["fingerprint"]),
            **{name: packed[name] for name in _PLAIN},
        )
        return state, packed["rows"]
    except KeyError as error:
        raise ValueError(f"This state is incomplete: it has no entry {error}.") from None


def _packed_fingerprint(fingerprint: Fingerprint) -> dict[str, Any]:
    return {
        "rows": torch.from_numpy(fingerprint.rows.copy()),
        "sketches": torch.from_numpy(fingerprint.sketches.copy()),
        "repeatable": fingerprint.repeatable,
    }


def _unpacked_fingerprint(packed: Mapping[str, Any]) -> Fingerprint:
    rows, sketches = (packed[name].cpu().numpy() for name in ("rows", "sketches"))
    return Fingerprint(rows, sketches, packed["repeatable"])


def check_same_data(
    state: State, saved_rows: str, samples: DatasetSamples, rows: np.ndarray
) -> None:
    if state.findings is None:
        return
    saved = state.findings.labels
    if len(saved) != len(samples):
        cause = f"it has {len(saved)} samples, and this one has {len(samples)}"
    elif saved_rows != _rows_digest(rows):
        cause = "its loader drew other rows. Seed the split, so that it is the same on every run"
    elif not saved.matches(samples.labels()):
        cause = "its labels, or their order, differ from this one's"
    elif state.fingerprint and not state.fingerprint.matches(samples.current_inputs):
        cause = "it has the same labels, but other inputs, or the inputs in another order"
    else:
        return
    raise OtherDataError(f"This state is from another dataset: {cause}.")
