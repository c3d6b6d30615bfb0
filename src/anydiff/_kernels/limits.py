"""The largest dense result that is attempted."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence

from anydiff._protocol.arrays import Spec
from anydiff.errors import TooLargeError


@functools.cache
def _memory() -> int:
    """The bytes of physical memory, or the container's share of them."""
    sizes = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(ValueError, OSError), open("/sys/fs/cgroup/memory.max") as limit:
        sizes.append(int(limit.read()))
    return min(sizes, default=64 * 2**30)


def check_dense(rows: int, columns: int, specs: Sequence[Spec]) -> None:
    """Refuse a matrix that would take more than half the memory: assembling it takes as much again."""
    if rows * columns < 2**20:
        return
    size = rows * columns * max(8 if spec.dtype in ("float64", "complex128") else 4 for spec in specs)
    if size > _memory() // 2:
        raise TooLargeError(
            f"The dense {rows:,} x {columns:,} derivative of `<f>` needs {size / 2**30:,.1f} GiB, "
            f"and the limit is half of this machine's {_memory() / 2**30:,.1f} GiB.",
            "Take products with it by `pullback`, `pushforward` or `hvp`, or use `Sparse(backend)`.",
        )
