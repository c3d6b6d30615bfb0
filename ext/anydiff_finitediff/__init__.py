"""Backends that only evaluate `f`: finite differences and the complex step."""

from anydiff_finitediff._backend import FiniteDiff
from anydiff_finitediff._complex_step import ComplexStep
from anydiff_finitediff._estimates import AccuracyWarning

__all__ = ["AccuracyWarning", "ComplexStep", "FiniteDiff"]
