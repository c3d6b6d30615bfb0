"""A forked process has torch's state but not its threads, so work that is handed to them would never end."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from anydiff.extend import errors


def _is_forked_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return False
    return bool(multiprocessing.get_start_method(allow_none=True) == "fork")


inherited = "torch" in sys.modules and _is_forked_worker()
"""Whether torch may have been used in a process from which this one was forked."""


def check() -> None:
    """With an accelerator, the parent's backward passes have started threads, and torch refuses to run any more."""
    if not inherited:
        return
    import torch

    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), requires_grad=True)
        try:
            torch.autograd.grad(x + x, x)
        except RuntimeError as error:
            raise errors.BackendUnavailableError(
                f"torch cannot differentiate in this process, which was forked ({error}).",
                'Start workers with `multiprocessing.get_context("spawn")`, or use another backend.',
            ) from error


@contextlib.contextmanager
def on_one_thread(scope: AbstractContextManager[Any]) -> Iterator[None]:
    """`scope`, in which torch leaves alone the pool of threads that OpenMP takes to be still there."""
    import torch

    if (threads := torch.get_num_threads()) > 1:
        torch.set_num_threads(1)
    try:
        with scope:
            yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)


def _in_child() -> None:
    global inherited
    inherited = "torch" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
