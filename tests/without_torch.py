"""A pytest plugin that runs the suite where torch is left out on purpose. `conftest.py` loads it only there.

Tests need do nothing. In our own files `import torch` gives a stand-in, so that they can be collected; anydiff and
other libraries still find no torch. A test is deselected if it has a parameter of torch's, and skipped at the moment
when it calls into torch or runs `Torch()`. One that needs torch in a subprocess is marked `@pytest.mark.torch`.
"""

import builtins
import importlib.util
import sys

import pytest

import anydiff as ad

_real_import = builtins.__import__
_collecting = True


def _skip(*args):
    __tracebackhide__ = True
    pytest.skip("torch is left out of this environment")


class StandIn(type):
    """Anything of torch's. It is a class, so that it can be subclassed and nothing is an instance of it."""

    def __getattr__(cls, name):
        if name.startswith("__") or name in ("pytestmark", "_pytestfixturefunction"):
            raise AttributeError(name)
        return StandIn(f"{cls.__name__}.{name}", (), {})

    def __call__(cls, *args, **kwargs):
        __tracebackhide__ = True
        return cls if _collecting else _skip()

    def __bool__(cls):
        return False

    __getitem__ = __neg__ = __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = __call__
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __call__


def _import(name, globals=None, locals=None, fromlist=(), level=0):
    if name.partition(".")[0] == "torch" and not level and _is_test_code(sys._getframe(1)):
        return StandIn("torch", (), {})
    return _real_import(name, globals, locals, fromlist, level)


def _is_test_code(frame):
    """The tests, with the examples, benchmarks and pages of the manual that they run."""
    is_anydiff = frame.f_globals.get("__name__", "").startswith("anydiff")
    return not is_anydiff and "site-packages" not in frame.f_code.co_filename


def _is_of_torch(value):
    if isinstance(value, (list, tuple)):
        return any(map(_is_of_torch, value))
    if isinstance(value, ad.Backend):
        return isinstance(value, ad.Torch) or any(map(_is_of_torch, vars(value).values()))
    return isinstance(value, StandIn)


def pytest_configure(config):
    if importlib.util.find_spec("torch"):
        raise pytest.UsageError("ANYDIFF_EXPECTED leaves torch out, but it is installed.")
    patch = pytest.MonkeyPatch()
    patch.setattr(builtins, "__import__", _import)
    patch.setattr(ad.Torch, "load_framework", _skip)
    config.add_cleanup(patch.undo)


def pytest_collection_modifyitems(config, items):
    global _collecting
    _collecting = False
    kept, dropped = [], []
    for item in items:
        parameters = list(item.callspec.params.values()) if hasattr(item, "callspec") else []
        needs_torch = item.get_closest_marker("torch") or _is_of_torch(parameters)
        (dropped if needs_torch else kept).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept
