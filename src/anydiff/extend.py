"""All that a backend's package may import from anydiff, besides the public names."""

from anydiff import errors
from anydiff._namespace.complete import PRIMITIVES, complete_namespace
from anydiff._protocol.arrays import Array, Arrays, Flat, Spec
from anydiff._protocol.backend import Backend, Coordinates, Linearization, Mode
from anydiff._protocol.execution import Invoke, Runner
from anydiff._protocol.framework import Framework, Turn
from anydiff._protocol.internals import Internals
from anydiff._protocol.rule import Rule
from anydiff._protocol.workload import Cost, Workload
from anydiff._running.cuts import Escapes
from anydiff._values.frames import warn
from anydiff._wrappers.rule import received

__all__ = [
    "PRIMITIVES",
    "Array",
    "Arrays",
    "Backend",
    "Coordinates",
    "Cost",
    "Escapes",
    "Flat",
    "Framework",
    "Internals",
    "Invoke",
    "Linearization",
    "Mode",
    "Rule",
    "Runner",
    "Spec",
    "Turn",
    "Workload",
    "complete_namespace",
    "errors",
    "received",
    "warn",
]
