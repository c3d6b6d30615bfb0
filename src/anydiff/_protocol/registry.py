"""Finding backends by name or spec, and frameworks among the modules already imported."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from anydiff._protocol.backend import BACKEND_CLASSES, Backend, suggest
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.retries import outcome
from anydiff.errors import BackendConfigError, BackendUnavailableError

BackendSpec: TypeAlias = Backend | str | Mapping[str, Any]

_ALIASES = {"pytorch": "torch", "finitedifferences": "finitediff", "fd": "finitediff"}


@functools.cache
def entries() -> dict[str, type[Backend] | Exception]:
    """Each class in the entry-point group `anydiff.backends`, or why it failed to load. It imports no framework."""
    from importlib.metadata import entry_points  # Takes as long as the rest of `import anydiff`.

    def load(entry: Any) -> type[Backend]:
        cls: type[Backend] = entry.load()
        if not isinstance(cls(), Backend):
            raise TypeError(f"{entry.value} is no subclass of Backend")
        return cls

    # Another package may fail in any way as it loads, and must take no other backend with it.
    group = entry_points(group="anydiff.backends")
    return {entry.name: outcome(load, entry) for entry in group}


def registered() -> dict[str, type[Backend]]:
    """The `entries` that loaded."""
    return {name: cls for name, cls in entries().items() if not isinstance(cls, Exception)}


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
    _refuse_broken_entry(name)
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


def _refuse_broken_entry(name: str) -> None:
    for known, error in entries().items():
        if isinstance(error, Exception) and _plain(known) == _ALIASES.get(_plain(name), _plain(name)):
            raise BackendUnavailableError(
                f"The backend {known!r} failed to load ({type(error).__name__}: {error}).",
                "Upgrade or reinstall the package that provides it.",
            ) from error


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


_frameworks: dict[type[Backend], Framework] = {}


def framework_for(config: Backend) -> Framework:
    """The framework of a backend, imported on first use. Raises `BackendUnavailableError` if it cannot run."""
    cls = type(config)
    if cls not in _frameworks:
        found = _usable_or_error(config)
        if isinstance(found, Exception):
            raise found
        _frameworks[cls] = found
    return _frameworks[cls]


def why_unavailable(config: Backend) -> BackendUnavailableError | None:
    """The error that `framework_for` would raise, if any."""
    found = _frameworks.get(type(config)) or _usable_or_error(config)
    return found if isinstance(found, Exception) else None


def refuse_if_unavailable(value: object) -> None:
    """If nothing knows `value` because its framework failed to load, raise the error that says why."""
    package = type(value).__module__.partition(".")[0]
    for cls in registered().values():
        # Compiled types often live in a sister package, as JAX's do in jaxlib.
        is_its = cls.requires and sys.modules.get(cls.requires) and package.startswith(cls.requires)
        if is_its and (error := why_unavailable(cls())):
            raise error


def _usable_or_error(config: Backend) -> Framework | BackendUnavailableError:
    def load() -> Framework:
        framework = config.load_framework()
        config.check_usable()
        return framework

    found = outcome(load)
    if not isinstance(found, Exception):
        return found
    error = found if isinstance(found, BackendUnavailableError) else _unavailable(config, found)
    error.backend = config
    return error


def _unavailable(config: Backend, cause: Exception) -> BackendUnavailableError:
    if isinstance(cause, ImportError) and config.requires:
        error = BackendUnavailableError(
            f"{config} needs the package {config.requires!r}, which cannot be imported ({cause}).",
            f"Install it with: {config.install_command()}",
        )
    else:
        error = BackendUnavailableError(
            f"{config} failed to load ({type(cause).__name__}: {cause}).",
            "Upgrade or reinstall the packages that it needs.",
        )
    error.__cause__ = cause
    return error


if hasattr(os, "register_at_fork"):
    # An extension can note the state of its framework at a fork only if it has been imported by then.
    os.register_at_fork(before=entries, after_in_child=_frameworks.clear)


_loaded: tuple[tuple[int, int], tuple[Framework, ...]] = ((0, 0), ())


_shields: list[Callable[..., Any]] = []


def shielded(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, hidden from any compiler that traces bytecode. Such a compiler runs this too, so it looks nothing up."""
    for shield in _shields:
        f = shield(f)
    return f


def loaded_frameworks() -> tuple[Framework, ...]:
    """The frameworks, NumPy aside, that the user has imported. No value can belong to any other."""
    global _loaded
    if _loaded[0] != (len(sys.modules), len(BACKEND_CLASSES)):
        entries()
        unique = tuple(framework for framework in _hosts() if framework is not NUMPY)
        _shields[:] = [each.shield for each in unique if type(each).shield is not Framework.shield]
        _loaded = (len(sys.modules), len(BACKEND_CLASSES)), unique
    return _loaded[1]


def _hosts() -> dict[Framework, type[Backend]]:
    """Each imported framework that loads, with the first backend that was defined for it."""
    imported = [cls for cls in BACKEND_CLASSES if not cls.requires or sys.modules.get(cls.requires)]
    hosts: dict[Framework, type[Backend]] = {}
    for cls in imported:
        if isinstance(framework := outcome(cls.load_framework), Framework):
            hosts.setdefault(framework, cls)
    return hosts


def host_for(framework: Framework) -> Backend:
    """The first backend that was defined for `framework`, with its default options."""
    if framework is NUMPY or (cls := _hosts().get(framework)) is None:
        raise NotImplementedError
    return cls()
