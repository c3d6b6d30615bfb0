"""All that the extension takes from JAX beyond its public API: private names, and the wording of errors.

Each name has a fallback, or else only the feature that needs it raises. `tests/versions/` tests them all.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.core
import jax.extend.core

from anydiff.extend import Internals

names = Internals("jax", jax.__version__)

# Messages

NO_MODE = (
    "forward-mode autodiff (jvp) to a custom_vjp",
    "Reverse-mode differentiation does not work",
    "Transpose rule (for reverse-mode",
    "do not support transpose",
)
"""An operation has no derivative in the mode that was tried."""
NO_TRACE = ("do not support JVP", "Differentiation rule for", "cannot be differentiated")
"""An operation has no derivative at all."""


# The state of tracing and of precision


def _at_top() -> bool:
    with jax.extend.core.take_current_trace() as current:
        pass
    with jax.core.eval_context(), jax.extend.core.take_current_trace() as top:
        return current is top


at_top: Callable[[], bool] = names.find("jax._src.core:trace_ctx.is_top_level", _at_top)
"""Whether no transformation is running on this thread."""


def _enter_x64(value: bool) -> Any:
    scope = jax.enable_x64(value)
    scope.__enter__()
    return scope


def _leave_x64(scope: Any) -> None:
    scope.__exit__(None, None, None)


_x64 = names.find("jax:enable_x64.swap_local"), names.find("jax:enable_x64.set_local")
enter_x64, leave_x64 = _x64 if all(_x64) else (_enter_x64, _leave_x64)
"""The two halves of `with jax.enable_x64(...)`, at a third of its cost. The first returns what the second takes."""


# Arrays and tracers


class _NoArray:
    """No array has this type, so each takes the general way."""


ArrayImpl: Any = names.find("jax._src.array:ArrayImpl", _NoArray)
"""The type of an untraced array, which is much quicker to test for than `jax.Array`."""

_has_layers = all(
    [
        names.find("jax.core:Tracer._trace"),
        names.find("jax.interpreters.ad:JVPTracer.primal"),
        names.find("jax.interpreters.ad:JVPTracer.tangent"),
    ]
)


def _layers(a: Any) -> Iterator[Any]:
    """The tracers that differentiate `a`, from the innermost transformation outwards."""
    while isinstance(a, jax.core.Tracer) and hasattr(type(a), "primal"):
        yield a
        a = a.primal


def depends(tracer: Any, xs: Any) -> bool:
    """Whether `tracer` has a derivative with respect to `xs`. If that cannot be told, it may have."""
    if not _has_layers:
        return True
    traces = [layer._trace for x in xs for layer in _layers(x)]
    return any(layer._trace in traces and type(layer.tangent).__name__ != "Zero" for layer in _layers(tracer))


_canonicalize = names.find("jax._src.dtypes:canonicalize_value")


def wrap_canonicalize(wrapper: Callable[[Callable[[Any], Any], Any], Any]) -> None:
    """Have JAX call `wrapper(its own function, value)` to take in each operand of an operation."""
    if _canonicalize:
        dtypes = names.find("jax._src.dtypes")
        dtypes.canonicalize_value = functools.partial(wrapper, _canonicalize)


# Compiled code

_backends = names.find("jax._src.xla_bridge:_backends")


def is_started() -> bool | None:
    """Whether JAX has started its threads, or `None` if that is unknown. Asking does not start them."""
    return None if _backends is None else bool(names.find("jax._src.xla_bridge:_backends"))


make_cpu_client = names.require("jaxlib.xla_client:make_cpu_client", "Compiling a wrapped function")
has_own_client = names.found["jaxlib.xla_client:make_cpu_client"]
buffer_callback = names.find("jax.experimental.buffer_callback:buffer_callback")
emit_python_callback = names.require(
    "jax.interpreters.mlir:emit_python_callback", "Compiling a wrapped function"
)


def entry_of(compiled: Any) -> Any:
    """The C++ entry of a `jax.stages.Compiled`, which its first call makes. Code that calls back has none."""
    entry = getattr(compiled, "_call", None)
    return None if inspect.isfunction(entry) else entry


def only_platform(ctx: Any) -> str | None:
    """The platform that a lowering is for, if it is for a single device of a single platform."""
    module = ctx.module_context
    platforms: Any = getattr(ctx, "platforms", None) or getattr(module, "platforms", ())
    devices = getattr(getattr(module, "axis_context", None), "num_devices", None)
    return platforms[0] if len(platforms) == 1 and devices == 1 else None


# Jaxprs

CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")
CUSTOM_RULES = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees")
"""The parameters of those calls that hold derivatives. They are made anew for each call, and change no value."""

dce_jaxpr = names.find("jax.interpreters.partial_eval:dce_jaxpr")
can_rebind = all(
    [
        dce_jaxpr,
        names.find("jax.extend.core:JaxprEqn.ctx"),
        names.find("jax._src.core:JaxprEqnContext.manager"),
        names.find("jax.extend.core:Primitive.get_bind_params"),
    ]
)
"""Whether a jaxpr can be pruned and its equations bound anew. If not, loops stay unrolled."""


def rebind(eqn: Any, operands: Any) -> Any:
    """The results of `eqn` for other operands."""
    with eqn.ctx.manager:
        results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return results if eqn.primitive.multiple_results else [results]
