"""One interface for derivatives over JAX, PyTorch, autograd and finite differences."""

import importlib
from typing import TYPE_CHECKING

from anydiff import _moved  # noqa: F401
from anydiff._calls.operators import (
    derivative,
    gradient,
    gradient_and_hvp,
    hessian,
    hvp,
    jacobian,
    pullback,
    pushforward,
    second_derivative,
    value_and_derivative,
    value_and_gradient,
    value_and_jacobian,
    value_and_pullback,
    value_and_pushforward,
    value_derivative_and_second_derivative,
    value_gradient_and_hessian,
)
from anydiff._composite.second_order import SecondOrder
from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import BackendSpec, available_backends, backend
from anydiff._values.public import namespace, ravel, stop_gradient
from anydiff.errors import (
    AccuracyWarning,
    BackendConfigError,
    BackendUnavailableError,
    DifferentiationError,
    ImplicitSolveError,
    PerformanceWarning,
    PreparationMismatchError,
    TangentMismatchError,
    TooLargeError,
    UnsupportedInputError,
    UnsupportedOutputError,
    UntraceableError,
)

if TYPE_CHECKING:
    from anydiff import scipy as scipy
    from anydiff import testing as testing
    from anydiff._calls.explain import explain
    from anydiff._calls.linearize import Linearization, linearize
    from anydiff._calls.prepare import Prepared, prepare
    from anydiff._composite.auto import Auto
    from anydiff._composite.sparse import Sparse
    from anydiff._numpy import from_numpy
    from anydiff._wrappers.custom_rule import custom_rule
    from anydiff._wrappers.differentiate_with import DifferentiateWith
    from anydiff._wrappers.implicit import implicit
    from anydiff_autograd import Autograd
    from anydiff_casadi import CasADi
    from anydiff_finitediff import ComplexStep, FiniteDiff
    from anydiff_jax import Jax
    from anydiff_mlx import MLX
    from anydiff_tensorflow import TensorFlow
    from anydiff_torch import Torch
else:

    def __getattr__(name):
        if name in ("scipy", "testing"):
            return importlib.import_module(f"anydiff.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'anydiff' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
        return globals()[name]

    def __dir__():
        return __all__


_LAZY = {
    "implicit": "anydiff._wrappers.implicit",
    "DifferentiateWith": "anydiff._wrappers.differentiate_with",
    "custom_rule": "anydiff._wrappers.custom_rule",
    "Prepared": "anydiff._calls.prepare",
    "prepare": "anydiff._calls.prepare",
    "explain": "anydiff._calls.explain",
    "linearize": "anydiff._calls.linearize",
    "Linearization": "anydiff._calls.linearize",
    "Autograd": "anydiff_autograd",
    "CasADi": "anydiff_casadi",
    "ComplexStep": "anydiff_finitediff",
    "FiniteDiff": "anydiff_finitediff",
    "Jax": "anydiff_jax",
    "MLX": "anydiff_mlx",
    "TensorFlow": "anydiff_tensorflow",
    "Torch": "anydiff_torch",
    "from_numpy": "anydiff._numpy",
    "Auto": "anydiff._composite.auto",
    "Sparse": "anydiff._composite.sparse",
}

__all__ = [
    "MLX",
    "AccuracyWarning",
    "Auto",
    "Autograd",
    "Backend",
    "BackendConfigError",
    "BackendSpec",
    "BackendUnavailableError",
    "CasADi",
    "ComplexStep",
    "DifferentiateWith",
    "DifferentiationError",
    "FiniteDiff",
    "ImplicitSolveError",
    "Jax",
    "Linearization",
    "PerformanceWarning",
    "PreparationMismatchError",
    "Prepared",
    "SecondOrder",
    "Sparse",
    "TangentMismatchError",
    "TensorFlow",
    "TooLargeError",
    "Torch",
    "UnsupportedInputError",
    "UnsupportedOutputError",
    "UntraceableError",
    "available_backends",
    "backend",
    "custom_rule",
    "derivative",
    "explain",
    "from_numpy",
    "gradient",
    "gradient_and_hvp",
    "hessian",
    "hvp",
    "implicit",
    "jacobian",
    "linearize",
    "namespace",
    "prepare",
    "pullback",
    "pushforward",
    "ravel",
    "second_derivative",
    "stop_gradient",
    "value_and_derivative",
    "value_and_gradient",
    "value_and_jacobian",
    "value_and_pullback",
    "value_and_pushforward",
    "value_derivative_and_second_derivative",
    "value_gradient_and_hessian",
]
