"""A forked process has JAX's state but not its threads, so work that is handed to them would never end."""

from __future__ import annotations

import os
import sys

from anydiff.extend import errors

inherited = False
"""Whether JAX was started in a process from which this one was forked."""


def check() -> None:
    if inherited:
        raise errors.BackendUnavailableError(
            "JAX cannot run in this process, which was forked after JAX had started its threads.",
            'Start workers with `multiprocessing.get_context("spawn")` or "forkserver", or use another backend.',
        )


def check_threads() -> None:
    """Notice a fork that came before anydiff was imported, where the system lists a process's threads."""
    from anydiff_jax._internals import is_started

    global inherited
    if is_started() and os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1:
        inherited = True


def _in_child() -> None:
    global inherited
    if sys.modules.get("jax"):
        from anydiff_jax._internals import is_started

        inherited = is_started() is not False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
