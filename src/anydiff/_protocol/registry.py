"""Finding backends by name or spec, and frameworks among the modules already imported."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from anydiff._protocol.backend import BACKEND_CLASSES, Backend, suggest
from anydiff._protocol.framework import NUMPY, Framework
from anydiff.errors import BackendConfigError, BackendUnavailableError

BackendSpec: TypeAlias = Backend | str | Mapping[str, Any]

_ALIASES = {"pytorch": "torch", "finitedifferences": "finitediff", "fd": "finitediff"}


@functools.cache
def registered() -> dict[str, type[Backend]]:
    """The classes in the entry-point group `anydiff.backends`. Loading one imports no framework."""
    from importlib.metadata import entry_points  # Takes as long as the rest of `import anydiff`.

    classes = {}
    for entry in entry_points(group="anydiff.backends"):
        try:
            classes[entry.name] = entry.load()
        except Exception as error:
            warnings.warn(f"The backend {entry.name!r} failed to load: {error!r}", stacklevel=2)
    return classes


def is_installed(cls: type[Backend]) -> bool:
    try:
        return cls.requires is None or importlib.util.find_spec(cls.requires) is not None
    except (ImportError, ValueError):
        return False


def available_backends() -> list[Backend]:
    """One backend, with its default options, for each that is installed.

    >>> import anydiff as ad
    >>> ad.FiniteDiff() in ad.available_backends()
    True
    """
    return [cls() for cls in registered().values() if is_installed(cls)]


def backend(spec: BackendSpec) -> Backend:
    """Build a backend from a name, or from a mapping with a `"name"` and options. A backend is returned as is.

    >>> import anydiff as ad
    >>> ad.backend({"name": "jax", "mode": "forward"}) == ad.Jax(mode="forward")
    True
    """
    if isinstance(spec, Backend):
        return spec
    options = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
    name = options.pop("name", None)
    if not isinstance(name, str):
        example = f"{spec.__name__}()" if isinstance(spec, type) and issubclass(spec, Backend) else "Jax()"
        raise BackendConfigError(
            f"Expected a backend, but got {spec!r:.80}.",
            f"Pass an instance such as {example}, a name, or a mapping with a 'name'. It goes right after `f`.",
        )
    if _plain(name) not in registered():
        for module in ("anydiff._composite.auto", "anydiff._composite.sparse"):
            importlib.import_module(module)
    classes = {**registered(), **{c.name: c for c in BACKEND_CLASSES if vars(c).get("name")}, **registered()}
    plain = {_plain(known): cls for known, cls in classes.items()}
    cls = plain.get(_ALIASES.get(_plain(name), _plain(name)))
    if cls is None:
        raise BackendConfigError(f"There is no backend named {name!r}.", suggest(name, classes))
    try:
        return cls(**options)
    except TypeError as error:
        fields = ", ".join(field.name for field in dataclasses.fields(cls))
        raise BackendConfigError(f"Cannot build {name!r}: {error}.", f"Its options are {fields}.") from error


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


_frameworks: dict[type[Backend], Framework] = {}


def framework_for(config: Backend) -> Framework:
    """The framework of a backend, imported on first use."""
    cls = type(config)
    if cls not in _frameworks:
        try:
            _frameworks[cls] = cls.load_framework()
        except ImportError as error:
            raise BackendUnavailableError(
                f"{config} needs the package {cls.requires!r}, which cannot be imported ({error}).",
                f"Install it with: {cls.install_command()}",
                backend=config,
            ) from error
    return _frameworks[cls]


_loaded: tuple[tuple[int, int], tuple[Framework, ...]] = ((0, 0), ())


def shielded(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, hidden from any compiler that traces bytecode. Such a compiler runs this too, so it looks nothing up."""
    for framework in _loaded[1]:
        f = framework.shield(f)
    return f


def loaded_frameworks() -> tuple[Framework, ...]:
    """The frameworks, NumPy aside, that the user has imported. No value can belong to any other."""
    global _loaded
    if _loaded[0] != (len(sys.modules), len(BACKEND_CLASSES)):
        registered()
        found = [cls.load_framework() for cls in _imported()]
        unique = tuple(framework for framework in dict.fromkeys(found) if framework is not NUMPY)
        _loaded = (len(sys.modules), len(BACKEND_CLASSES)), unique
    return _loaded[1]


def _imported() -> list[type[Backend]]:
    return [cls for cls in BACKEND_CLASSES if not cls.requires or sys.modules.get(cls.requires)]


def host_for(framework: Framework) -> Backend:
    """The first backend that was defined for `framework`, with its default options."""
    for cls in _imported() if framework is not NUMPY else ():
        if cls.load_framework() is framework:
            return cls()
    raise NotImplementedError
