"""The errors of the front end."""

from __future__ import annotations

from anydiff._values.frames import running_line
from anydiff.errors import UntraceableError, advise_for_many

CACHE_HIT = (
    "a comparison with a stored array",
    "picks a cached result that has no derivative",
    "Turn the cache off while differentiating.",
)
"""The arguments of `unsupported` for a function that finds its argument in a cache."""
SUBCLASS = (
    "is a subclass of ndarray, and such arrays cannot hold traced values",
    "Compute with plain arrays, and keep units, masks or other attributes beside them.",
)
"""The reason and the hint for one."""


def unsupported(what: str, why: str, hint: str = "") -> UntraceableError:
    line = running_line()
    call = what if line.library in (None, what) else f"{line.library}, and so to {what}"
    name = line.function if line.function.isidentifier() else "g"
    remedy = f"    {name} = anydiff.DifferentiateWith({name}, anydiff.FiniteDiff())"
    error = UntraceableError(
        f"At {line.place}, a traced value goes to {call}, which {why}.{line.quoted}",
        f"{hint} {'Or wrap' if hint else 'Wrap'} the function that has this line:\n{remedy}".lstrip(),
    )
    advise_for_many(error, name, hint)
    if not why.startswith(("has no derivative for these", "cannot follow", "is not known")):
        vars(error)["_is_opaque"] = True
    return error


def stale() -> UntraceableError:
    return UntraceableError(
        f"At {running_line().place}, a value is used that `<f>` stored while being compiled, so it has none.",
        "Return it with has_aux=True, or differentiate without compiling: Jax(compile=False).",
    )


def closed_over() -> UntraceableError:
    return UntraceableError(
        f"At {running_line().place}, `<f>` reaches a traced value through a closure, a global or an object, where "
        "its derivative is lost.",
        "Pass the value as an argument, or apply `anydiff.stop_gradient` to it first if it is meant as a constant.",
    )
