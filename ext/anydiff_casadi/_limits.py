"""What CasADi cannot do, and what the rest costs. Nothing here imports it."""

import sys

from anydiff.extend import Cost, Workload, errors

MAX_SCALARS = 5_000_000
"""The most operations on single numbers in one run. Their gradient takes about a gigabyte to build."""
MAX_PASSES = 30_000_000
"""Likewise, in all the passes of a derivative that is compiled."""

_ADVICE = "Use `Jax()`, `Torch()` or `Autograd()`, or let `Auto()` choose."
_LACKING = frozenset({"linalg.eig", "linalg.eigvals", "nextafter"})


def complex_input() -> errors.UnsupportedInputError:
    return errors.UnsupportedInputError(
        "`<f>` is given complex numbers, which CasADi does not have.", _ADVICE
    )


def complex_value() -> errors.UnsupportedOutputError:
    return errors.UnsupportedOutputError(
        "`<f>` computes with complex numbers, which CasADi does not have.", _ADVICE
    )


def too_large(limit: int) -> errors.TooLargeError:
    return errors.TooLargeError(
        f"CasADi spells `<f>` out in operations on single numbers, and that takes more than {limit:,}.",
        "Use `Jax()` or `Torch()`, which work on whole arrays, or let `Auto()` choose.",
    )


def cost(workload: Workload) -> Cost | str:
    if workload.is_complex:
        return "CasADi has no complex numbers"
    if workload.scalars > MAX_SCALARS:
        return f"CasADi would spell it out in {workload.scalars:,} operations on single numbers"
    if lacking := sorted(workload.names & _LACKING):
        return f"CasADi has no `{lacking[0]}`"
    start = 0.0 if "casadi" in sys.modules else 0.15
    # A gradient is about two of CasADi's instructions for each operation, and slows down once they leave the cache.
    each = 1.5e-9 if workload.scalars < 500_000 else 4e-9
    # The residual of a large `implicit` would be spelt out anew at each call.
    rebuilding = 2e-5 * max(workload.wrapped - 1000, 0)
    return Cost(
        preparation=start + 2e-3 + 1e-4 * workload.length + 3e-6 * workload.scalars,
        call=3e-6 + each * workload.scalars + 1e-4 * workload.callbacks + rebuilding,
    )
