"""Showing how far a long preparation has come, on a terminal or in a notebook."""

from __future__ import annotations

import contextlib
import contextvars
import importlib.util
import sys
import threading
from collections.abc import Iterator

_DELAY = 2.0
_INTERVAL = 0.25
_STAGE: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("anydiff_stage", default=None)


def _is_watched() -> bool:
    is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return (is_terminal or "ipykernel" in sys.modules) and importlib.util.find_spec("tqdm") is not None


@contextlib.contextmanager
def preparing(name: str, doing: str) -> Iterator[None]:
    """A thread draws the line, since a compiler does not come back to Python for seconds."""
    if (stage := _STAGE.get()) is not None or not _is_watched():
        if stage:
            stage[0] = doing
        yield
        return
    stage, done = [doing], threading.Event()
    thread = threading.Thread(target=_draw, args=(name, stage, done), daemon=True)
    token = _STAGE.set(stage)
    thread.start()
    try:
        yield
    finally:
        _STAGE.reset(token)
        done.set()
        thread.join()


def _draw(name: str, stage: list[str], done: threading.Event) -> None:
    if done.wait(_DELAY):
        return
    from tqdm.std import tqdm

    with tqdm(bar_format="{desc} [{elapsed}]", leave=False) as bar:
        bar.start_t -= _DELAY
        while not done.is_set():
            bar.set_description_str(f"Preparing `{name}`: {stage[0]}")
            done.wait(_INTERVAL)
