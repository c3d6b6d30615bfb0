"""Fourier transforms. NumPy's and SciPy's take the same leading arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.shared import derived
from anydiff._numpy.table import add
from anydiff._numpy.values import array, call, concrete


def _along(name: str) -> Callable[..., Any]:
    def transform(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        a = array(a)
        is_real = name in ("rfft", "ihfft")
        if is_real and a.dtype.kind == "c":
            raise TypeError("a real transform of complex numbers")
        dtype = np.result_type(a.dtype, 1.0 if is_real else 1j)
        n = None if n is None else int(concrete(n))
        return call(f"fft.{name}", a, dtype=dtype, n=n, axis=axis, norm=norm or "backward")

    return transform


def _over(name: str, default: Any) -> Callable[..., Any]:
    def transform(a: Any, s: Any = None, axes: Any = default, norm: Any = None) -> Any:
        s, axes = (None if v is None else np.atleast_1d(concrete(v)).tolist() for v in (s, axes))
        return getattr(derived.fft, f"{name}n")(a, s, axes, norm)

    return transform


for _module in ("numpy.fft", "scipy.fft"):
    for _name in ("fft", "ifft", "rfft", "irfft"):
        add(_module, _name, _along(_name))
        add(_module, f"{_name}2", _over(_name, (-2, -1)))
        add(_module, f"{_name}n", _over(_name, None))
    add(_module, "hfft", _along("hfft"))
    add(_module, "ihfft", _along("ihfft"))
