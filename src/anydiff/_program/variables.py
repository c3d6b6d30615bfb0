"""A framework whose arrays note what is done with them. NumPy computes a sample of each value meanwhile."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from anydiff._namespace.complete import complete_namespace
from anydiff._program.program import Call, Node, basic_key
from anydiff._program.replay import OPERAND, OPERATORS, filled
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.rule import Rule
from anydiff._values.arrays import convert
from anydiff._values.numpy_namespace import NUMPY_NAMESPACE

if TYPE_CHECKING:
    from anydiff._program.recorder import Recorder

_NUMPY = complete_namespace(NUMPY_NAMESPACE)
_BY_SHAPE = ("zeros_like", "ones_like", "empty_like", "full_like", "result_type", "shape", "ndim", "size")
"""These read no values."""


class Variable:
    """An array in a recording. Without a `recorder`, it is a constant."""

    __slots__ = ("arm", "dtype", "is_active", "node", "recorder", "sample", "shape")
    __array_ufunc__ = None  # NumPy's operators give way to ours.
    __anydiff_framework__: Framework

    def __init__(self, sample: Any, recorder: Recorder | None = None, node: Node | None = None) -> None:
        self.sample, self.recorder, self.node = sample, recorder, node
        self.shape, self.dtype = sample.shape, sample.dtype
        self.is_active = False
        """Whether it depends on what is differentiated."""
        self.arm: object = None
        """The arm of a branch within which it is safe to compute with."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Any:
        static = _static_key(key if type(key) is tuple else (key,))
        return apply("index", (self,), static, self.sample[key])

    def __abs__(self) -> Any:
        return NAMESPACE.abs(self)

    def __bool__(self) -> bool:
        return bool(self.recorder.guard(self) if self.recorder else self.sample)

    __hash__ = object.__hash__

    if TYPE_CHECKING:

        def __and__(self, other: Any) -> Variable: ...
        def __or__(self, other: Any) -> Variable: ...
        def __invert__(self) -> Variable: ...


def _static_key(key: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([(part.start, part.stop, part.step) if type(part) is slice else part for part in key])


def sample_of(a: Any) -> Any:
    return a.sample if type(a) is Variable else a


def apply(op: str, operands: Sequence[Any], static: Any, sample: Any) -> Any:
    """The variable, or several, for a result whose value here is `sample`."""
    for a in operands:
        if type(a) is Variable and a.recorder is not None:
            return a.recorder.emit(op, operands, static, sample)
    return tuple(map(Variable, sample)) if isinstance(sample, (tuple, list)) else Variable(sample)


def _attach_operators() -> None:
    def binary(op: str, function: Callable[..., Any], is_reflected: bool) -> Callable[..., Any]:
        if is_reflected:
            return lambda b, a: apply(op, (a, b), None, function(sample_of(a), b.sample))
        return lambda a, b: apply(op, (a, b), None, function(a.sample, sample_of(b)))

    def unary(op: str, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda a: apply(op, (a,), None, function(a.sample))

    for op, function in OPERATORS.items():
        name = function.__name__.rstrip("_")
        is_unary = op in ("neg", "~")
        setattr(Variable, f"__{name}__", unary(op, function) if is_unary else binary(op, function, False))
        if not is_unary:
            setattr(Variable, f"__r{name}__", binary(op, function, True))


_MAY_FAIL = ("linalg.cholesky", "linalg.inv", "linalg.solve")
"""Where NumPy raises, their samples are NaN, as compiled code's results will be."""


def _template(value: Any, operands: list[Any]) -> Any:
    """`value` in a form that can be hashed, with its arrays moved to `operands`."""
    if isinstance(value, (Variable, np.ndarray)):
        operands.append(value)
        return OPERAND
    if type(value) is slice:
        return slice, value.start, value.stop, value.step
    return tuple([_template(part, operands) for part in value]) if isinstance(value, (tuple, list)) else value


def _recorded(name: str, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    operands: list[Any] = []
    template = _template(args, operands)
    given = filled(template, map(sample_of, operands))
    try:
        sample = function(*given, **options)
    except np.linalg.LinAlgError:
        if name not in _MAY_FAIL or given[0].ndim < 2 or given[0].shape[-1] != given[0].shape[-2]:
            raise
        sample = np.full_like(given[-1], np.nan)
    if name in _BY_SHAPE:
        return Variable(sample) if isinstance(sample, np.ndarray) else sample
    if options.get("dtype") is not None:
        options["dtype"] = np.dtype(options["dtype"]).name
    return apply(name, operands, (template, _template([*options.items()], [])), sample)


class _Functions:
    """Has each of NumPy's functions."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        if name in ("linalg", "fft") and not self._prefix:
            return _Functions(f"{name}.")
        found = operator.attrgetter(self._prefix + name)(_NUMPY)
        is_function = callable(found) and not isinstance(found, type)
        return functools.partial(_recorded, self._prefix + name, found) if is_function else found

    @staticmethod
    def where(*operands: Any) -> Any:
        # Numbers are operands too, so that they may differ from turn to turn.
        return apply("where", operands, ((OPERAND,) * 3, ()), np.where(*map(sample_of, operands)))

    @staticmethod
    def reshape(a: Variable, shape: Any, **_: Any) -> Any:
        sample, node = a.sample.reshape(shape), a.node
        if sample.shape == a.shape:
            return a
        if a.recorder and node and node.op == "reshape" and node.operands[0].spec.shape == sample.shape:
            same = Variable(sample, a.recorder, node.operands[0])  # There and back again.
            same.is_active, same.arm = a.is_active, a.arm
            return same
        return apply("reshape", (a,), ((OPERAND, sample.shape), ()), sample)

    @staticmethod
    def astype(a: Variable, dtype: Any, copy: bool = True) -> Any:
        return a if a.dtype == dtype else apply("astype", (a,), None, a.sample.astype(dtype))

    @staticmethod
    def asarray(a: Any, dtype: Any = None, **_: Any) -> Any:
        a = a if type(a) is Variable else Variable(np.array(a, dtype))
        return a if dtype is None else _Functions.astype(a, dtype)

    @staticmethod
    def update(a: Variable, key: tuple[slice, ...], value: Variable) -> Any:
        static, sample = _static_key(key), a.sample.copy()
        sample[basic_key(static)] = value.sample
        return apply("update", (a, value), static, sample)


class _Recording(Framework):
    name = "the recorder"
    mutable = False

    def owns(self, cls: type) -> bool:
        return cls is Variable

    def namespace(self, like: Array) -> Any:
        return NAMESPACE

    def adopt(self, a: Array, device: Any = None, *, copy: bool = False) -> Array:
        return Variable(NUMPY.adopt(a, copy=copy))

    def copy(self, a: Array) -> Array:
        return a

    def astype(self, a: Array, dtype: str) -> Array:
        return NAMESPACE.astype(a, dtype)

    def is_traced(self, a: Array) -> bool:
        return type(a) is Variable and a.is_active

    def concrete(self, a: Array) -> Array | None:
        """Only a constant has a value that code may rely on."""
        return None if getattr(a, "recorder", None) else sample_of(a)

    def stop_gradient(self, a: Array) -> Array:
        return apply("stop_gradient", (a,), None, a.sample)

    def primitive(self, rule: Rule, xs: Arrays) -> Arrays:
        def run(framework: Framework, xs: Arrays) -> Arrays:
            if framework is NUMPY:
                return [convert(y, NUMPY) for y in rule.evaluate(xs)]
            return framework.primitive(rule, [convert(x, framework) for x in xs])

        call = Call(rule, run, "rule" if rule.is_pure else None)
        return list(apply("call", xs, call, run(NUMPY, [np.asarray(sample_of(x)) for x in xs])))


NAMESPACE = complete_namespace(_Functions())
RECORDING = Variable.__anydiff_framework__ = _Recording()
_attach_operators()
