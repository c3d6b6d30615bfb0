"""The one place where a failure leads to another try."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def retrying(attempt: Callable[..., T], mend: Callable[[Exception], bool], *args: Any) -> T:
    """`attempt(*args)`, over again for as long as `mend(error)` changes something and says so.

    `mend` may also raise a better error in the place of the one that it is shown.
    """
    while True:
        try:
            return attempt(*args)
        except Exception as error:
            if not mend(error):
                raise


def outcome(attempt: Callable[..., T], *args: Any) -> T | Exception:
    """What `attempt(*args)` returns or raises, for an experiment whose failure is an answer too."""
    try:
        return attempt(*args)
    except Exception as error:
        return error
