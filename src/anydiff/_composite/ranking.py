"""The order in which `Auto` tries backends. Nothing here imports a framework."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from anydiff._calls.operation import Composite
from anydiff._calls.paths import takes_programs
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.registry import BackendSpec, available_backends, backend, is_installed
from anydiff._protocol.workload import Cost, Workload
from anydiff._values import tree
from anydiff._values.arrays import framework_of, leading, owner

_CALLS = 2000
"""How many calls a preparation is taken to be for."""
_FEWEST_CALLS = 5
"""How many even a short solve makes."""
_UNCOMPILED = 4e-5
"""Seconds for an operation in a gradient that is not compiled."""


def is_started(each: Backend) -> bool:
    return each.requires is None or each.requires in sys.modules


def _is_own(each: Backend, values: Any) -> bool:
    framework = framework_of(leading([leaf for leaf in tree.parts(values)[0] if owner(leaf)]))
    return framework is not NUMPY and type(each) is type(framework.host())


def candidates(values: Any, among: Sequence[BackendSpec] | None) -> list[Backend]:
    """The exact backends: that of the arrays first, then those already imported, which cost nothing to try."""
    if among is not None:
        named = [each for each in map(backend, among) if each.exact]
        return sorted(named, key=lambda each: (not _is_own(each, values), not is_installed(type(each))))
    exact = [each for each in available_backends() if each.exact and not isinstance(each, Composite)]

    def rank(each: Backend) -> tuple[Any, ...]:
        is_eager = each.compiles() == "never"
        return not _is_own(each, values), not each.by_default, not is_started(each), not is_eager, each.name

    return sorted(exact, key=rank)


def compilers_first(backends: Sequence[Backend], values: Any) -> list[Backend]:
    """For prepared code that could not be recorded, which is most often written for a framework."""

    def rank(each: Backend) -> tuple[bool, bool]:
        compiles = each.by_default and is_started(each) and each.compiles() != "never"
        return not _is_own(each, values), not compiles

    return sorted(backends, key=rank)


def by_cost(backends: Sequence[Backend], workload: Workload) -> dict[Backend, Cost]:
    """Those that can compile such a program, the cheapest first."""
    answers = {
        each: each.cost(workload) for each in backends if takes_programs(each) and is_installed(type(each))
    }
    costs = {each: cost for each, cost in answers.items() if isinstance(cost, Cost)}
    return dict(sorted(costs.items(), key=lambda item: item[1].preparation + _CALLS * item[1].call))


def patience(costs: dict[Backend, Cost], workload: Workload) -> float | None:
    """For how long a solve should go without compiling: as long as that takes, so that it loses at most half."""
    if not costs:
        return None
    preparation = next(iter(costs.values())).preparation
    return preparation if _FEWEST_CALLS * _UNCOMPILED * workload.operations < preparation else None
