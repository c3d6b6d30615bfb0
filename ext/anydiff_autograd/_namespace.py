"""The Array API on autograd's boxes, with NumPy's common spellings. On plain arrays it is NumPy."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import anydiff_autograd._boxes  # noqa: F401  (It gives boxes the attributes that the standard asks for.)
from anydiff.extend import Escapes, complete_namespace, errors
from anydiff_autograd import _fft, _linalg
from anydiff_autograd._complete import LIKE_NUMPY, OWN
from anydiff_autograd._operations import holds_box

_BEYOND_NUMPY = "argsort astype clip expand_dims fftfreq finfo iinfo rfftfreq sort take_along_axis"
"""Ours serve plain arrays too, since NumPy's lack one of the standard's options."""


class _Dispatch(ModuleType):
    """Has each of NumPy's names, for a function that is NumPy's unless it is given a box."""

    def __init__(self, name: str, on_boxes: object, plain: ModuleType) -> None:
        super().__init__(name, __doc__)
        self._on_boxes, self._plain = on_boxes, plain

    def __getattr__(self, name: str) -> Any:
        plain = getattr(self._plain, name)
        if name in _BEYOND_NUMPY.split() or (self._plain is np and name in LIKE_NUMPY):
            return getattr(self._on_boxes, name)
        if not callable(plain) or isinstance(plain, type):
            return plain
        own = getattr(self._on_boxes, name, None) or _refusal(name)

        def dispatch(*args: Any, **kwargs: Any) -> Any:
            traced = (args and holds_box(args[0])) or holds_box((*args[1:], *kwargs.values()))
            return (own if traced else plain)(*args, **kwargs)

        return dispatch


def _refusal(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise errors.UntraceableError(
            f"`<f>` calls a function that has no derivative on autograd: {Escapes.locate(f'`{name}`')}",
            "Use the Array API's functions, or wrap it: `ad.DifferentiateWith(g, ad.FiniteDiff())`.",
        )

    return refuse


_on_boxes = complete_namespace(SimpleNamespace(**OWN, linalg=_linalg, fft=_fft))
_main: Any = _Dispatch("anydiff_autograd.namespace", _on_boxes, np)
_main.linalg = _Dispatch("anydiff_autograd.namespace.linalg", _on_boxes.linalg, np.linalg)
_main.fft = _Dispatch("anydiff_autograd.namespace.fft", _on_boxes.fft, np.fft)
namespace = complete_namespace(_main)
