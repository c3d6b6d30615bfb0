"""All that a backend's package may import from anydiff, besides the public names."""

from anydiff import errors
from anydiff._backend import Backend, Linearization, Mode
from anydiff._cuts import Escapes
from anydiff._framework import Array, Arrays, Flat, Framework, Invoke, Runner, Spec
from anydiff._rules.rule import Rule, received
from anydiff._values.coordinates import Coordinates

__all__ = [
    "Array",
    "Arrays",
    "Backend",
    "Coordinates",
    "Escapes",
    "Flat",
    "Framework",
    "Invoke",
    "Linearization",
    "Mode",
    "Rule",
    "Runner",
    "Spec",
    "errors",
    "received",
]
