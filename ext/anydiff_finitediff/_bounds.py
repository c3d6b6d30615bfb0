"""The `bounds` option in a normal form: hashable, compared by value, and printable as JSON or TOML."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from anydiff.extend import errors

ADVICE = "Pass bounds=(lower, upper), each a number, None, an array, or a tree like x."


class _Fields(dict[str, Any]):
    """A dict, dataclass or named tuple of limits. Nothing writes to it once it is made."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def freeze(bounds: Any) -> tuple[Any, Any]:
    """A copy of `(lower, upper)` made of floats, tuples and hashable dicts."""
    pair = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    try:
        if isinstance(pair, str | Mapping):
            raise TypeError("it is not a pair")
        lower, upper = pair
        frozen = _freeze(lower, -math.inf), _freeze(upper, math.inf)
    except (TypeError, ValueError, RecursionError) as error:
        raise errors.BackendConfigError(f"FiniteDiff cannot read bounds={bounds!r:.80}.", ADVICE) from error
    if isinstance(frozen[0], float) and isinstance(frozen[1], float) and frozen[0] > frozen[1]:
        raise errors.BackendConfigError(f"The lower bound {lower} is above the upper bound {upper}.", ADVICE)
    return frozen


def _freeze(value: Any, default: float) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return _Fields({str(key): _freeze(item, default) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return tuple([_freeze(item, default) for item in value])
    number = default if value is None else float(value)
    if math.isnan(number):
        raise ValueError("a bound is NaN")
    return number


def to_spec(frozen: Any) -> Any:
    """Lists, dicts and numbers. Infinities are strings, as JSON has no `inf` and TOML no `null`."""
    if isinstance(frozen, dict):
        return {key: to_spec(item) for key, item in frozen.items()}
    if isinstance(frozen, tuple):
        return [to_spec(item) for item in frozen]
    return frozen if math.isfinite(frozen) else str(frozen)
