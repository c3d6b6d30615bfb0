"""The global random generators, which the extra runs of a check must not disturb."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Callable, Iterator

import numpy as np

from anydiff._protocol.registry import loaded_frameworks


def rewinder() -> Callable[[], None]:
    """A function that sets them back to where they are now."""
    python = random.getstate()
    numpy = np.random.get_state(legacy=False) if "numpy.random" in sys.modules else None

    replays = [replay for framework in loaded_frameworks() if (replay := framework.replay())]

    def rewind() -> None:
        for replay in replays:
            replay()
        random.setstate(python)
        if numpy is not None:
            np.random.set_state(numpy)

    return rewind


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    rewind = rewinder()
    try:
        yield
    finally:
        rewind()
