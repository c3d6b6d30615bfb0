"""All that a backend's package may import from anydiff, besides the public names."""

from anydiff import errors
from anydiff._backend import Backend, Linearization, Mode
from anydiff._framework import Array, Arrays, Flat, Framework, Invoke, Runner, Spec
from anydiff._values.coordinates import Coordinates

__all__ = [
    "Array",
    "Arrays",
    "Backend",
    "Coordinates",
    "Flat",
    "Framework",
    "Invoke",
    "Linearization",
    "Mode",
    "Runner",
    "Spec",
    "errors",
]
