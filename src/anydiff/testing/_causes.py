"""The likely cause of a difference, where the numbers make it plain."""

from __future__ import annotations

import numpy as np

from anydiff._protocol.arrays import Array
from anydiff.testing._arrays import is_narrow, largest
from anydiff.testing._table import POINT, Table


def likely_cause(got: Table, want: Table, bad: Array) -> str | None:
    """`bad` marks the entries of `got` that differ from `want`."""
    a, b = got.values[bad], want.values[bad]
    if np.isnan(a).any():
        if got.name == "value":
            return "the function itself is NaN here."
        return (
            "NaN from an unused branch, as in `where(x < 3, sqrt(3 - x), 0)`, whose derivative is computed "
            "and multiplied by zero. Give that branch a safe input too. Or else the point is singular."
        )
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return "a singular point, or an overflow."
    if _is_transposed(got, want, bad):
        return "a transpose: the right numbers, with rows and columns swapped."
    if not is_narrow(got.eps) and np.median(abs(a - b) / np.maximum(abs(a), abs(b))) < 1e-6:
        return "a step in float32, or one as coarse: about seven digits agree where float64 has sixteen."
    touched = np.zeros_like(bad)
    for down, across in _blocks(got):
        touched[down, across] = bad[down, across].any()
    if cause := pattern(got.values[touched], want.values[touched]):
        return cause
    if not a.any():
        return "a dropped term: the entries that differ are zero."
    return pattern(a, b) if len(a) > 1 or _close(a, -b) else None


def pattern(a: Array, b: Array) -> str | None:
    """A relation that holds between all of `a` and `b`."""
    if not a.any():
        return "all zeros: the link from x to the output is cut, or a rule leaves this part out."
    if not b.any():
        return None
    if _close(a, -b):
        return "a wrong sign."
    if np.iscomplexobj(b) and largest(a - b.conj()) < 1e-3 * largest(a - b):
        return "a missing conjugate."
    factor = np.vdot(b, a) / np.vdot(b, b)
    if largest(a - factor * b) < 1e-2 * min(largest(a - b), largest(a)):
        return f"a constant factor of {np.real_if_close(factor).item():.6g}."
    return None


def _close(a: Array, b: Array) -> bool:
    return largest(a - b) <= 1e-4 * largest(b)


def _blocks(table: Table) -> list[tuple[slice, slice]]:
    if table.values.shape != (table.rows.size, table.columns.size):
        return [(slice(None), slice(None))]
    return [(down, across) for *_, down in table.rows.leaves() for *_, across in table.columns.leaves()]


def _is_transposed(got: Table, want: Table, bad: Array) -> bool:
    if got.values.shape != (got.rows.size, got.columns.size):
        return False
    pairs = [(got.values, want.values)]
    if got.columns is POINT:
        pairs = [
            (got.values[span].reshape(spec.shape), want.values[span].reshape(spec.shape))
            for _, spec, span in got.rows.leaves()
            if bad[span].any()
        ]
    return all(largest(a.ravel() - b.T.ravel()) < 1e-3 * largest(a - b) for a, b in pairs)
