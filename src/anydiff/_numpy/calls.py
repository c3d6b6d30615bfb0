"""What each call in rewritten code becomes."""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from anydiff._numpy import leaks, refusals, table, text
from anydiff._numpy.escapes import touch, touch_within
from anydiff._numpy.functions import creation, methods, python, sparse, ufunc_methods
from anydiff._numpy.functions.sampling import SAMPLERS
from anydiff._numpy.functions.sparse.storage import values_of
from anydiff._numpy.hooks import hooks
from anydiff._numpy.native import call_anydiff, call_framework, reaches_proxy
from anydiff._numpy.proxy import Proxy, Route
from anydiff._numpy.rewrite import Rewriter
from anydiff._numpy.trace import refuse, running
from anydiff._numpy.values import array, find, fixed, is_sparse, on_concrete, substitute
from anydiff._values import frames
from anydiff._values.frames import origin, public_name

Function = Callable[..., Any]
Origin: TypeAlias = frames.Origin | Literal["printer", "solver"]
"""Whose Python code a function is, which decides whether it is rewritten."""

# The derivative of an iteration is not that of its limit: it is zero if the first guess happens to be right.
_SOLVERS = (
    "scipy.optimize.",
    "scipy.integrate.",
    "scipy.sparse.linalg.",
    "scipy.differentiate.",
    "scipy.odr.",
)
_HINTS = {
    "optimize": "Differentiate a root or an optimum with `implicit`.",
    "integrate": "Use `quad`, `quad_vec`, `solve_ivp` or `odeint`, or a fixed rule such as `simpson`.",
    "sparse": "Use `spsolve`, `splu`, `cg` or `gmres`, or give `implicit` the equations that its result solves.",
    "differentiate": "Take that derivative with anydiff, whose operators nest.",
}
"""For a solver that has no rule, by its package in SciPy."""
_LIKE_USERS = ("anydiff.scipy._forms", "anydiff.testing._scenarios", "anydiff.testing._promises")
"""Our own modules whose functions are differentiated, or only hand their arguments on to the user's."""
_ON_PROXIES = ("anydiff._numpy.", "anydiff._solvers.")
_NATIVE = ("anydiff", "framework")
_PRINTERS = ("logging", "warnings", "_warnings", "pprint")
_TAKE_FUNCTIONS = {
    id(f) for f in (map, filter, functools.reduce, itertools.starmap, itertools.accumulate, sorted)
}
_STORES = {
    *("append", "appendleft", "extend", "extendleft", "insert", "update", "setdefault", "put", "put_nowait"),
    *("heappush", "heappushpop", "heapreplace", "insort_left", "insort_right", "setitem"),
    *("__setitem__", "__setattr__"),
}
"""The standard library's functions and methods that keep what they are given."""
_DISPATCHER = type(np.sum)
_CACHED = type(functools.cache(abs))


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if (trace := running.trace) is None:
        return function
    if trace.framework.leaks and id(function) in leaks.IN_PYTHON:
        return rewritten(leaks.IN_PYTHON[id(function)])
    if trace.framework.leaks and leaks.starts_thread(function):
        return leaks.without_traced(trace, function, reaches_proxy)
    resolved = _resolve(function)
    if trace.formatted and text.may_parse(function):
        resolved = text.guard_parser(function, resolved)
    return trace.recording.calling(function, resolved) if trace.recording else resolved


def is_users(value: Any) -> bool:
    """Whether a function or a class is the user's, or of a package that is treated so."""
    if type(value) is types.FunctionType:
        module, file = value.__globals__.get("__name__") or "", value.__code__.co_filename
    elif isinstance(value, type):
        module = value.__module__ or ""
        file = getattr(sys.modules.get(module), "__file__", None) or "<frozen>"
    else:
        return False
    return _origin(module, file) in ("user", "installed") and table.lookup(value) is None


def _current_rewriter() -> Rewriter:
    trace = running.trace
    return trace.recording.rewriter if trace and trace.recording else _rewriter


def _resolve(function: Any) -> Any:
    if (extended := table.lookup(function)) is not None:
        return extended
    cls = type(function)
    if cls is types.FunctionType:
        return _python(function)
    if cls is types.MethodType:
        if type(function.__self__) is Proxy:
            return function
        if isinstance(function.__self__, (np.random.Generator, np.random.RandomState)):
            return _compiled(function)
        if is_sparse(function.__self__) and (method := sparse.method(function)):
            return method
        return functools.partial(callee(function.__func__), function.__self__)
    if cls is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if cls is _DISPATCHER or cls is np.ufunc:
        return _when_traced(function, _numpy(function))
    if cls is _CACHED:
        return _when_traced(function, callee(function.__wrapped__))
    if not callable(function):
        return function
    if (special := python.SPECIAL.get(id(function))) is not None:
        return special
    if function is eval or function is exec:
        return text.guard_text(functools.partial(_evaluate, function), function.__name__)
    if id(function) in _TAKE_FUNCTIONS:
        return lambda *args, **kwargs: function(
            *map(callee, args), **{k: callee(v) for k, v in kwargs.items()}
        )
    if cls is np.vectorize:
        return _when_reached(
            function, functools.partial(python.vectorized, function, callee(function.pyfunc))
        )
    if isinstance(function, type):
        return _class(function)
    if type(cls.__call__) is types.FunctionType:
        return functools.partial(callee(cls.__call__), function)
    return _compiled(function)


def rewritten(function: types.FunctionType) -> Function:
    copy = _current_rewriter()(function.__code__)
    if copy is None:
        return function
    if copy.assigns_outside:
        for container in (function.__globals__, *(function.__closure__ or ())):
            touch(container)
    result = types.FunctionType(
        copy.code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def _evaluate(run: Any, source: Any, globals: Any = None, locals: Any = None) -> Any:
    """`eval` or `exec`, of the rewritten code."""
    if globals is None:
        caller = sys._getframe(1)
        globals, locals = caller.f_globals, caller.f_locals if locals is None else locals
    code = source if isinstance(source, types.CodeType) else _compiled_source(source, run.__name__)
    copy = _current_rewriter()(code)
    return run(copy.code if copy else code, globals, touch(locals) if isinstance(locals, dict) else locals)


@functools.lru_cache(maxsize=256)
def _compiled_source(source: str | bytes, mode: str) -> types.CodeType:
    code: types.CodeType = compile(
        source.strip() if mode == "eval" else source, "<string>", mode, dont_inherit=True
    )
    return code


@functools.lru_cache(maxsize=4096)
def _origin(module: str, file: str) -> Origin:
    if module in _LIKE_USERS:
        return "user"
    if module == "anydiff._values.numpy_namespace":  # It is plain NumPy.
        return "user"
    whose = origin(module, file)
    if whose == "standard" and module.partition(".")[0] in _PRINTERS:
        return "printer"
    return "solver" if whose == "library" and (module + ".").startswith(_SOLVERS) else whose


def _python(function: types.FunctionType) -> Function:
    module = function.__globals__.get("__name__") or ""
    whose = _origin(module, function.__code__.co_filename)
    if whose == "user":
        return rewritten(function)
    if (solver := table.solver(function)) is not None:
        return solver
    if whose in _NATIVE:
        return function if module.startswith(_ON_PROXIES) else _native(function, module)
    if text.reads_text(module, function.__name__):
        return text.guard_text(function, public_name(module, function.__name__))
    if whose == "printer":
        return lambda *args, **kwargs: function(*substitute(args, Proxy.shown), **kwargs)
    if whose == "standard":
        # A decorator from the standard library, such as `singledispatch`, has the user's function to call.
        if hasattr(function, "dispatch") and hasattr(function, "registry"):
            return lambda *args, **kwargs: callee(function.dispatch(args[0].__class__))(*args, **kwargs)
        return _storing(function) if function.__name__ in _STORES else function
    if (entry := table.entry_of(function)) is not None and entry.kind == "constant":
        return _when_traced(function, _numpy(function))
    if whose == "solver" and entry is None and not _inside_listed():
        return _solver(function, public_name(module, function.__qualname__.removesuffix(".__init__")))
    return _when_reached(function, lambda *args, **kwargs: rewritten(function)(*args, **kwargs))


def _inside_listed() -> bool:
    """Whether the caller is itself in a solver's module, which only a function in the table gets to be."""
    frame: Any = sys._getframe(1)
    while frame.f_globals is globals() or frame.f_globals.get("__name__") == "anydiff._numpy.hooks":
        frame = frame.f_back
    return _origin(frame.f_globals.get("__name__") or "", frame.f_code.co_filename) == "solver"


def _when_traced(function: Function, instead: Function) -> Function:
    return lambda *args, **kwargs: (function if find((args, kwargs)) is None else instead)(*args, **kwargs)


def _when_reached(function: Function, instead: Function) -> Function:
    """Installed packages run as they are, and at full speed, unless their arguments lead to a proxy."""
    return lambda *args, **kwargs: (instead if reaches_proxy((args, kwargs, function)) else function)(
        *args, **kwargs
    )


def _native(function: Function, module: str) -> Function:
    if origin(module) == "anydiff":
        return lambda *args, **kwargs: call_anydiff(function, args, kwargs)
    return lambda *args, **kwargs: call_framework(function, module, args, kwargs)


def _numpy(function: Any) -> Function:
    """The stand-in for a function that reached a proxy through one of NumPy's protocols."""
    if (extended := table.lookup(function)) is not None:
        return extended
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return ufunc_methods.method(function.__self__, function.__name__)
    if (entry := table.entry_of(function)) is not None and entry.kind == "constant":
        return on_concrete(function)
    source: Any = getattr(function, "_implementation", None)
    return rewritten(source) if type(source) is types.FunctionType else _opaque(function)


def _name(function: Any) -> str:
    name = getattr(function, "__name__", None) or type(function).__name__
    if isinstance(function, np.ufunc) and getattr(sys.modules.get("scipy.special"), name, None) is function:
        return f"scipy.special.{name}"
    module = getattr(function, "__module__", None) or "builtins"
    return (
        public_name(module, name)
        if origin(module) in ("library", "standard") and module != "builtins"
        else name
    )


def _opaque(
    function: Function,
    why: str = "is compiled code that the NumPy front end has no derivative for",
    hint: str = "",
) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        def leave(proxy: Proxy) -> Any:
            if proxy.is_traced and proxy.dtype.kind in "fc":
                refuse(_name(function), why, hint)
            return proxy.concrete()

        return function(*substitute(args, leave), **substitute(kwargs, leave))

    return run


def _solver(function: Function, name: str) -> Function:
    def check(value: Any) -> Any:
        hint = _HINTS.get(name.split(".")[1], "")
        if (found := find(values_of(value) if is_sparse(value) else value)) is not None and found.is_traced:
            refuse(name, "iterates, so that tracing it would not give the derivative of its answer", hint)
        return fixed(value, name)

    def guard(value: Any) -> Any:
        if isinstance(value, type) or not callable(value) or not reaches_proxy(value):
            return check(value)
        return lambda *args, **kwargs: check(callee(value)(*args, **kwargs))

    return lambda *args, **kwargs: function(*map(guard, args), **{k: guard(v) for k, v in kwargs.items()})


def _class(cls: Any) -> Any:
    if issubclass(cls, np.generic):
        return _when_traced(cls, functools.partial(methods.as_scalar_type, cls))
    module = cls.__module__ or ""
    if issubclass(cls, np.ndarray) and cls is not np.ndarray:
        return _opaque(cls, *refusals.SUBCLASS)
    if module in ("ctypes", "decimal", "fractions") or cls is np.ndarray:
        return _opaque(cls)
    if cls.__name__ == "_array_converter":
        return _when_traced(cls, creation.Converter)
    init = cls.__init__
    if type(init) is not types.FunctionType or type(cls).__call__ is not type.__call__:
        return _native(cls, module) if origin(module) in _NATIVE else cls

    def construct(*args: Any, **kwargs: Any) -> Any:
        instance = cls.__new__(cls) if cls.__new__ is object.__new__ else cls.__new__(cls, *args, **kwargs)
        if isinstance(instance, cls):
            callee(type(instance).__init__)(instance, *args, **kwargs)
        return instance

    return _native(cls, module) if origin(module) in _NATIVE else construct


def _compiled(function: Any) -> Any:
    """A callable that is not written in Python."""
    this = getattr(function, "__self__", None)
    if isinstance(this, np.ufunc):
        return _when_traced(function, _numpy(function))
    if isinstance(this, np.ndarray) and find(this) is not None:
        return getattr(array(this), function.__name__)
    if isinstance(this, (np.ndarray, np.generic)):
        return _when_traced(function, lambda *a, **k: methods.on_constant(this, function.__name__, a, k))
    if isinstance(this, (list, dict, collections.deque)):
        if function.__name__ in _STORES:
            touch(this)
        if function.__name__ in ("get", "setdefault") and running.trace and running.trace.formatted:
            return functools.partial(_look_up, function)
        return function
    if getattr(function, "__objclass__", None) is np.ndarray:  # As in `np.ndarray.var(x)`.
        return lambda a, /, *args, **kwargs: _array_method(function, a)(*args, **kwargs)
    if isinstance(this, np.random.Generator | np.random.RandomState) and function.__name__ in SAMPLERS:
        return _when_traced(function, functools.partial(SAMPLERS[function.__name__], this))
    if type(this).__name__ == "SuperLU":
        return _when_traced(function, functools.partial(sparse.solve_factored, this))
    is_method = this is not None and not isinstance(this, types.ModuleType)
    module = (type(this).__module__ if is_method else getattr(function, "__module__", None)) or ""
    for name in (type(function).__module__, module):
        if origin(name) in _NATIVE:
            return _native(function, name)
    if text.reads_text(module, getattr(function, "__name__", "")):
        return text.guard_text(function, _name(function))
    top = (module or type(function).__module__).partition(".")[0].lstrip("_")
    is_builtin = isinstance(function, (types.BuiltinFunctionType, types.MethodWrapperType)) or callable(this)
    is_plain = is_builtin or type(function).__module__ in ("builtins", "operator")
    if is_plain and top in sys.stdlib_module_names and top not in ("math", "cmath", "struct", "ctypes"):
        return _storing(function) if getattr(function, "__name__", "") in _STORES else function
    return _opaque(function)


def _look_up(function: Function, key: Any, *default: Any, **options: Any) -> Any:
    text.note_key(key)
    return function(key, *default, **options)


def _array_method(function: Any, a: Any) -> Any:
    return getattr(a, function.__name__) if type(a) is Proxy else _compiled(function.__get__(a))


def _storing(function: Function) -> Function:
    """A function such as `heapq.heappush`, which stores into its first argument."""

    def store(*args: Any, **kwargs: Any) -> Any:
        for container in args[:1]:
            touch_within(container)
        return function(*args, **kwargs)

    return store


def _handle(route: Route, function: Any) -> Function:
    if route == "numpy":
        return _numpy(function)
    return (
        callee(function) if route == "python" else _native(function, "anydiff" if route == "native" else "")
    )


Proxy.handle = staticmethod(_handle)
_rewriter = Rewriter(hooks(callee))
