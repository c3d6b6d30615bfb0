"""All that a backend's package may import from anydiff, besides the public names."""

from anydiff import errors
from anydiff._protocol.backend import Backend, Linearization, Mode
from anydiff._protocol.framework import Array, Arrays, Flat, Framework, Invoke, Runner, Spec
from anydiff._protocol.internals import Internals
from anydiff._running.cuts import Escapes
from anydiff._values.coordinates import Coordinates
from anydiff._wrappers.rule import Rule, received

__all__ = [
    "Array",
    "Arrays",
    "Backend",
    "Coordinates",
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
    "errors",
    "received",
]
