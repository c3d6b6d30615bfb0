"""What the core needs to know about an array library. The base class describes NumPy."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from anydiff.errors import DifferentiationError, UntraceableError

if TYPE_CHECKING:
    from anydiff._protocol.backend import Backend
    from anydiff._wrappers.rule import Rule

Array: TypeAlias = Any
Arrays: TypeAlias = Sequence[Array]
"""The leaves of a tree. Among tangents and cotangents, `None` is a zero that is never computed with."""
Flat: TypeAlias = Callable[[Arrays], Arrays]
Invoke: TypeAlias = Callable[[Arrays, Arrays], tuple[Arrays, Any]]
"""`(inputs, constants) -> (differentiated outputs, anything else)`: one run of the user's function."""
Runner: TypeAlias = Callable[[Invoke, Arrays, Arrays], tuple[Arrays, Any]]

NO_SCOPE = contextlib.nullcontext()


class Spec(NamedTuple):
    """The shape of an array and the name of its dtype."""

    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def is_inexact(self) -> bool:
        return self.dtype.startswith(("float", "complex", "bfloat"))


@functools.cache
def dtype_name(dtype: Hashable) -> str:
    """`"float32"` for any library's float32. Cached because NumPy takes microseconds to print a dtype."""
    return str(getattr(dtype, "name", dtype)).rpartition(".")[2]


class Framework:
    """An array library and its tracing. Subclass it only for a backend with its own array or tracer type."""

    name = "NumPy"
    mutable = True
    """Whether its arrays can be written to."""
    jit_takes_numpy = False
    """Whether the functions that `Backend.jit` returns accept NumPy arrays."""
    traces_numpy = False
    """Whether its plain arrays are NumPy's own."""
    unlike_numpy: frozenset[str] = frozenset()
    """The array methods that have the name of NumPy's but another meaning."""
    fingerprint: Callable[[Array], Hashable] = operator.attrgetter("shape", "dtype")
    """A cheap value that differs whenever an array's shape, dtype or device does."""

    def __reduce__(self) -> Any:
        return "NUMPY" if self is NUMPY else (type(self.host()).load_framework, ())

    # Arrays

    def owns(self, cls: type) -> bool:
        """Whether `cls` is one of this framework's array or tracer types."""
        return issubclass(cls, (np.ndarray, np.generic))

    def namespace(self, like: Array) -> Any:
        """The Array API namespace for computing with `like`."""
        return np

    def special(self) -> Any:
        """A namespace with those functions of `scipy.special` that the framework can differentiate."""
        return None

    def spec(self, a: Array) -> Spec:
        return Spec(tuple(a.shape), dtype_name(a.dtype))

    def default_real(self) -> str:
        """The precision of a computation in which only integers are this framework's."""
        return "float64"

    def device(self, a: Array) -> Any:
        """What to pass as `device` for an array that will meet `a`."""
        return None

    def export(self, a: Array) -> Array:
        """An untraced view of `a`: a NumPy array where one can share its memory, else a DLPack exporter.

        `None` if it means nothing outside the framework, and is passed on as it is.
        """
        return self.concrete(a)

    def adopt(self, a: Array, device: Any = None, *, copy: bool = False) -> Array:
        """This framework's array for a NumPy array or a DLPack exporter; it may share memory unless `copy`."""
        if not isinstance(a, (np.ndarray, np.generic)):
            a, copy = np.from_dlpack(a, device="cpu"), True  # Such a view may be read-only.
        return a[()] if a.ndim == 0 else a.copy() if copy else a

    def on_buffers(self, platform: str) -> Callable[[Flat, Arrays, Arrays, int | None], None] | None:
        """If it computes on `platform`, such as `"cuda"`: a way to run it inside another's compiled code.

        That is `(f, inputs, outputs, stream)`, which writes `f(inputs)` to `outputs`. Both are DLPack exporters
        that last for this call only, and the work that makes the inputs may still be queued on `stream`.
        """
        return None

    def fetch(self, a: Array) -> Array:
        """A NumPy copy of `a`, or `a` itself if it is live."""
        if self is NUMPY:
            return a[()] if a.ndim == 0 else a.copy()
        return a if self.is_live(a) else NUMPY.adopt(self.export(a), copy=True)

    def copy(self, a: Array) -> Array:
        return a[()] if a.ndim == 0 else a.copy()

    def ones_like(self, a: Array) -> Array:
        """Untraced ones."""
        return np.ones(a.shape, a.dtype)

    def astype(self, a: Array, dtype: str) -> Array:
        return a.astype(dtype)

    def split_tree(self, node: object) -> tuple[Sequence[Any], tuple[Any, ...], Hashable] | None:
        """`(children, keys, recipe)` if `node` is one of the framework's own containers."""
        return None

    def join_tree(self, recipe: Any, children: Sequence[Any]) -> Any:
        """The inverse of `split_tree`."""
        raise NotImplementedError

    def parameters(self, model: object) -> dict[str, Array] | None:
        """The trainable arrays, by name, if `model` is a stateful model that may serve as `x`."""
        return None

    def with_parameters(self, model: Any, parameters: dict[str, Array]) -> Any:
        """A copy of `model` that uses `parameters` and shares no state with it."""
        raise NotImplementedError

    # Tracing

    def is_traced(self, a: Array) -> bool:
        """Whether the framework is recording what is done with `a`."""
        return self is not NUMPY and self.concrete(a) is not a

    def is_live(self, a: Array) -> bool:
        """Whether a transformation that is running now would go wrong if `a` left the framework."""
        return self.is_traced(a)

    def concrete(self, a: Array) -> Array | None:
        """The untraced value of `a`, or `None` if it has none yet."""
        return a

    def stop_gradient(self, a: Array) -> Array:
        return self.concrete(a)

    def host(self) -> Backend:
        """The backend that differentiates with this framework."""
        from anydiff._protocol.registry import host_for

        return host_for(self)

    def primitive(self, rule: Rule, xs: Arrays) -> Arrays:
        """Apply `rule` to `xs`, some of them traced, as one operation of this framework."""
        raise UntraceableError(
            f"{self.name} cannot host the wrapped function `<f>`.",
            "Implement `Framework.primitive` in its extension, or use another backend outside the wrapper.",
        )

    def map(self, f: Flat, batch: Arrays) -> Arrays:
        """`f`, whose results may hold `None`, over the first axis of `batch`. Only a host with `vmap` needs it."""
        raise NotImplementedError

    def abstract(self, f: Flat, specs: Sequence[Spec]) -> None:
        """Run `f` on arrays that have no values. Raises any exception if that cannot be done."""
        raise NotImplementedError

    def watch(self) -> Callable[[Arrays], AbstractContextManager[list[Array]]] | None:
        """If a traced value could be used unnoticed now: `own -> context` that lists those used beside `own`."""
        return None

    def tether(self, results: Arrays, closed_over: Arrays, error: DifferentiationError) -> Arrays:
        """Make `results`, which depend on the traced `closed_over` in an unknown way, raise if differentiated."""
        raise error

    # Running the user's code

    def scope(self, wide: bool, detached: bool = False) -> AbstractContextManager[Any]:
        """Thread-local settings for a call: `wide` if it has 64-bit floats, `detached` if its results leave."""
        return NO_SCOPE

    def isolate(self, wide: bool) -> AbstractContextManager[Any]:
        """Thread-local settings that make operations run at once, outside any running transformation."""
        return NO_SCOPE

    def eagerly(self) -> AbstractContextManager[Any]:
        """Thread-local settings under which compiled functions and loops run step by step on real values."""
        return NO_SCOPE

    def runner(self, check_cuts: bool) -> Runner:
        """What runs one function, time after time, so that it cannot write to the caller's arrays."""
        return _NumPyRunner()

    def replay(self) -> Callable[[], None] | None:
        """A function that sets the random generators back to where they are now."""
        return None

    def shield(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f`, hidden from a compiler that traces Python bytecode."""
        return f

    def for_numpy(self, jitted: Callable[..., Any]) -> Callable[..., Any]:
        """`jitted` for calls of one signature that give it only NumPy arrays, and take its results away."""
        return jitted

    def fetching(self, compiled: Callable[..., Any], wide: bool, build: Flat) -> Flat:
        """`compiled` within its `scope`, then `fetch` on each of its results, and `build` on them all."""

        def run(arrays: Arrays) -> Arrays:
            with self.scope(wide):
                results = [*map(self.fetch, compiled(*arrays))]
            return build(results)

        return run

    def calls_back(self) -> bool:
        """Whether any compiled code calls a wrapped function, which is when `wait` is needed."""
        return False

    def wait(self, results: Arrays) -> None:
        """Raise, as itself, any exception that a wrapped function met while `results` were computed."""

    def recover(self, error: Exception) -> BaseException:
        """The wrapped function's exception that `error` stands for, or else `error`."""
        return error

    def blames_trace(self, error: Exception) -> bool:
        """Whether `error` says that a traced value went where it cannot."""
        return False

    def overwrote(self, error: Exception) -> bool:
        """Whether `error` says that the function wrote to an array that its pullback needed."""
        return False

    def remedy(self, error: Exception) -> Callable[[], AbstractContextManager[Any]] | None:
        """Thread-local settings under which the call that raised `error` would succeed."""
        return None

    def lacks_mode(self, error: Exception) -> bool:
        """Whether `error` says that an operation has no derivative in the mode that was tried."""
        return False


class _NumPyRunner:
    """Copies the inputs. Constants may be large, so they are lent read-only until the function objects."""

    def __init__(self) -> None:
        self._copies = False

    def __call__(self, invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        if constants and not self._copies:
            try:
                return invoke(_copied(xs), [_read_only(c) for c in constants])
            except Exception as error:
                if not any(word in str(error) for word in ("read-only", "readonly", "writeable", "writable")):
                    raise
            self._copies = True
        return invoke(_copied(xs), _copied(constants))


def _copied(arrays: Arrays) -> Arrays:
    return [a.copy() if type(a) is np.ndarray else a for a in arrays]


def _read_only(a: Array) -> Array:
    if type(a) is np.ndarray:
        a = a.view()
        a.flags.writeable = False
    return a


NUMPY = Framework()
