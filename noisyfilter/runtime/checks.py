"""Errors for arguments out of range: the name, the expectation and the value."""

from numbers import Integral, Real

MAX_SAMPLES, MAX_CLASSES = 20_000_000, 100_000
TASKS = ("auto", "multiclass", "multilabel", "regression")


def check_count(name: str, value: object, low: int = 1, high: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or int(value) < low or (high is not None and int(value) > high):  # type: ignore[call-overload]
        expected = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be a whole number {expected}, got {value!r}.")


def check_number(
    name: str, value: object, high: float = float("inf"), *, zero: bool = False
) -> None:
    number = float(value) if isinstance(value, Real) else float("nan")
    if not (0 < number <= high or (zero and number == 0)):
        expected = "at least 0" if zero else "above 0"
        expected += f" and at most {high}" if high < float("inf") else ""
        raise ValueError(f"{name} must be a number {expected}, got {value!r}.")
