"""autograd's tape keeps a constant by reference, so a buffer that `f` fills anew would change the derivative."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from anydiff.extend import Arrays, Invoke, Runner


class _State(threading.local):
    taken: list[tuple[Any, Any]] | None = None
    """While constants are being copied: each with its copy."""


state = _State()


def copied(args: Any, argnums: Any = ()) -> Any:
    """`args`, with a copy of each constant that can be written to. Those at `argnums` are traced."""
    return type(args)([a if i in argnums else _copy(a) for i, a in enumerate(args)])


def _copy(a: Any) -> Any:
    if type(a) in (tuple, list):
        return copied(a)
    if type(a) is not np.ndarray or not a.flags.writeable or state.taken is None:
        return a
    state.taken.append((a, a.copy()))
    return state.taken[-1][1]


def with_snapshots(runner: Runner) -> Runner:
    """Copy on the first run, and afterwards only if the function did overwrite a constant."""
    needed = True

    def run(invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        nonlocal needed
        if not needed:
            return runner(invoke, xs, constants)
        outer = state.taken
        taken: list[tuple[Any, Any]] = []
        state.taken = taken
        try:
            result = runner(invoke, xs, constants)
        finally:
            state.taken = outer
        if outer is not None:
            outer += taken
        needed = not xs or any(a.tobytes() != copy.tobytes() for a, copy in taken)
        return result

    return run
