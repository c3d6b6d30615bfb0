"""Giving a class or a function its public name, so that pickles do not depend on where it is written."""

from __future__ import annotations

import sys
from typing import TypeVar

T = TypeVar("T")


def public(definition: T) -> T:
    definition.__module__ = "anydiff"
    return definition


def is_known_by_name(wrapper: object) -> bool:
    """Whether it has taken a function's name as a decorator, under which pickle would look for the function."""
    found: object = sys.modules.get(getattr(wrapper, "__module__", ""))
    for part in vars(wrapper).get("__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is wrapper
