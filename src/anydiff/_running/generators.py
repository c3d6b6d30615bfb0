"""The global random generators, which the extra runs of a check must not disturb."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from anydiff._protocol.registry import loaded_frameworks


def state() -> object:
    """What changes with each draw from Python's or NumPy's."""
    numpy: Any = np.random.get_state(legacy=False)
    words = [np.asarray(part).tobytes() for part in numpy.pop("state").values()]
    return random.getstate(), words, numpy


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
