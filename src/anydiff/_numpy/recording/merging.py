"""One value from those of two arms. A `TypeError` says that there is none."""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from anydiff._numpy import escapes
from anydiff._numpy.escapes import ABSENT
from anydiff._numpy.memory import Memory
from anydiff._numpy.proxy import ARRAY, PYTHON, Proxy
from anydiff._numpy.recording import snapshots
from anydiff._numpy.trace import Trace
from anydiff._numpy.values import lift, load, result_type
from anydiff._values.arrays import PYTHON_NUMBERS


def _is_numeric(a: Any) -> bool:
    is_numpy = type(a) in (Proxy, np.ndarray) or isinstance(a, np.generic)
    return a.dtype.kind in "biufc" if is_numpy else type(a) in PYTHON_NUMBERS


def _kind(a: Any) -> int:
    return (
        a.kind if type(a) is Proxy else ARRAY if type(a) is np.ndarray else PYTHON - isinstance(a, np.generic)
    )


class Merger:
    """The merged array or list is a new object, where the plain call has one of the two.

    That shows if one of them is written to while another is still in use. Then the branch is left to a guard.
    """

    def __init__(self, trace: Trace, truth: Any, site: Hashable) -> None:
        self._trace, self._truth, self._site = trace, truth, site
        self._known: dict[tuple[int, int], tuple[Any, ...]] = {}

    def merge(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if (key := (id(a), id(b))) not in self._known:
            self._known[key] = self._new(load(a), load(b)), a, b
        return self._known[key][0]

    def contents(self, a: Any, b: Any) -> Any:
        """For the items of two lists, or the entries of two dicts or objects."""
        if isinstance(a, dict) and a.keys() == b.keys():
            return {key: self.merge(a[key], b[key]) for key in a}
        if isinstance(a, dict) or len(a) != len(b):
            raise TypeError
        return [*map(self.merge, a, b)]

    def _new(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if (
            a is ABSENT or b is ABSENT
        ):  # The plain call raises if it reads that, which compiled code shows as NaN.
            other = b if a is ABSENT else a
            if not _is_numeric(other) or result_type(other).kind not in "fc":
                raise TypeError
            missing = np.full(other.shape, np.nan, other.dtype) if _kind(other) == ARRAY else math.nan
            a, b = (missing, b) if a is ABSENT else (a, missing)
        if _is_numeric(a) and _is_numeric(b):
            return self._numbers(a, b)
        cls: Any = type(a)
        if cls is not type(b):
            raise TypeError
        if isinstance(a, tuple):
            return tuple.__new__(cls, self.contents(a, b))
        if cls is str and a == b:
            return a
        if not (cls in (list, dict) or hasattr(cls, "__dataclass_fields__")):
            raise TypeError
        merged = cls() if cls in (list, dict) else object.__new__(cls)
        escapes.put(merged, self.contents(escapes.contents_of(a), escapes.contents_of(b)))
        self._keep_unchanged(a, b, merged)
        return merged

    def _numbers(self, a: Any, b: Any) -> Any:
        trace, kinds = self._trace, {_kind(a), _kind(b)}
        dtypes = [np.dtype(type(v)) if type(v) in PYTHON_NUMBERS else v.dtype for v in (a, b)]
        if ARRAY not in kinds and Proxy not in (type(a), type(b)) and type(a) is type(b) and a == b:
            return a
        is_mixed = dtypes[0] != dtypes[1] and (ARRAY in kinds or np.dtype(bool) in dtypes)
        if (
            is_mixed
            or getattr(a, "shape", ()) != getattr(b, "shape", ())
            or (ARRAY in kinds and len(kinds) > 1)
        ):
            raise TypeError
        dtype = dtypes[0] if dtypes[0] == dtypes[1] else result_type(a, b)
        value = trace.xp.where(self._truth, lift(trace, a, dtype), lift(trace, b, dtype))
        merged = Proxy(trace, value, dtype, min(kinds))
        if dtype.kind == "f" and not trace.is_hasty and (type(a) is Proxy) != (type(b) is Proxy):
            merged.is_constant = ~self._truth if type(a) is Proxy else self._truth
        if merged.kind == ARRAY:
            self._watch_writes(merged.shared(), [a, b])
        return merged

    def _keep_unchanged(self, *objects: Any) -> None:
        self._trace.recording.unchanged += [(snapshots.of(each), self._site) for each in objects]

    def _watch_writes(self, merged: Memory, sources: list[Any]) -> None:
        real = [a for a in sources if type(a) is not Proxy]
        self._keep_unchanged(*real)
        twins = [a.shared() for a in sources if type(a) is Proxy]
        twins += [twin for memory in twins for twin in memory.twins or ()]
        merged.twins = weakref.WeakKeyDictionary(dict.fromkeys(twins, self._site))
        if real:  # It is kept until the end, so it counts as being in use.
            merged.twins[merged] = self._site
        for twin in twins:
            twin.twins = twin.twins or weakref.WeakKeyDictionary()
            twin.twins[merged] = self._site
