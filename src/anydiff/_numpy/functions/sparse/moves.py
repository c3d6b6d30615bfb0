"""The constructors, and whatever else only moves entries: conversions, indexing, stacking."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import ties
from anydiff._numpy.functions.shared import peek
from anydiff._numpy.functions.sparse.storage import (
    MODULE,
    assembled,
    entries,
    mapped,
    overwrite,
    rearranged,
    scipy,
    summed,
    values_of,
)
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, concrete, is_sparse

_FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


def astype(a: Any, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Any:
    if dtype is None or (a.dtype == dtype and not copy):
        return a
    return mapped(lambda values: values.astype(dtype, casting=casting), a)


def _note_zeros(values: Any) -> None:
    """SciPy drops zeros here. We keep them, for they have derivatives, so `nnz` and `data` may differ."""
    is_watched = type(values) is Proxy and values.tracing.observed is not None
    if is_watched and ((known := peek(values)) is None or not known.all()):
        ties.doubt(values, "tie")


def construct(
    name: str, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any
) -> Any:
    cls = scipy(name)
    build = functools.partial(cls, shape=concrete(shape), copy=copy, **options)
    if is_sparse(arg1):
        a = rearranged(build, arg1 if name.startswith((arg1.format, "coo")) else summed(arg1))
    elif not isinstance(arg1, tuple):
        _note_zeros(array(arg1))
        a = rearranged(build, arg1)
    elif all(np.isscalar(length) for length in arg1):
        return build(concrete(arg1), dtype=dtype)
    elif len(arg1) == 2 and name.startswith(("bsr", "csc", "csr")):
        coo = construct("coo_array", arg1, shape)
        a = assembled(build, coo.shape, *entries(coo))
    else:
        a = rearranged(lambda data: build((data, *concrete(arg1[1:]))), arg1[0])
    return astype(a, dtype, copy=False)


def _moving(name: str, *, adds_duplicates: bool = True) -> Callable[..., Any]:
    def method(a: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("out") is not None:
            refuse(f"the `out` of a sparse matrix's {name}")
        args, kwargs = concrete((args, kwargs))
        return rearranged(lambda b: getattr(b, name)(*args, **kwargs), summed(a) if adds_duplicates else a)

    return method


def converted(format: str, a: Any, /, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
    if format == a.format and not (args or copy or kwargs):
        return a
    move = _moving(f"to{format}", adds_duplicates=format not in ("coo", a.format))
    return move(a, *args, **kwargs) if args else move(a, copy=copy, **kwargs)


def asformat(a: Any, format: Any, copy: bool = False) -> Any:
    if format is not None and format not in _FORMATS:
        return _moving("asformat")(a, format)
    return converted(format or a.format, a, copy=copy)


def _in_place(change: Callable[..., Any], a: Any, *values: Any) -> None:
    def changed(b: Any, *numbers: Any) -> Any:
        change(b, *numbers)
        return b

    b = rearranged(changed, summed(a), *map(summed, values))
    overwrite(a, astype(b, a.dtype, copy=False))


def setitem(a: Any, key: Any, value: Any) -> None:
    _in_place(lambda b, numbers: b.__setitem__(concrete(key), numbers), a, value)


def setdiag(a: Any, values: Any, k: int = 0) -> None:
    _in_place(lambda b, numbers: b.setdiag(numbers, concrete(k)), a, values)


def sum_duplicates(a: Any) -> None:
    overwrite(a, summed(a))


def eliminate_zeros(a: Any) -> None:
    _note_zeros(values_of(a))


def dense(a: Any) -> Any:
    return rearranged(lambda b: b.toarray(), summed(a))


METHODS: dict[str, Callable[..., Any]] = {
    **{f"to{format}": functools.partial(converted, format) for format in _FORMATS},
    **{name: _moving(name) for name in ("__getitem__", "diagonal", "getcol", "getrow", "toarray", "todense")},
    **{name: _moving(name, adds_duplicates=False) for name in ("copy", "transpose")},
    **{name: _moving(name) for name in ("reshape", "sorted_indices")},
    "__setitem__": setitem,
    "asformat": asformat,
    "astype": astype,
    "eliminate_zeros": eliminate_zeros,
    "resize": lambda a, *shape: _in_place(lambda b: b.resize(*shape), a),
    "setdiag": setdiag,
    "sort_indices": sum_duplicates,
    "sum_duplicates": sum_duplicates,
}


def _of_one(name: str, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    return rearranged(lambda b: scipy(name)(b, *concrete(args), **concrete(kwargs)), summed(a))


def _of_several(name: str, parts: Any, format: Any = None, dtype: Any = None, **options: Any) -> Any:
    """A function of a list of matrices."""
    moved = rearranged(lambda *given: scipy(name)(given, format=format, **options), *map(summed, parts))
    return astype(moved, dtype, copy=False)


def _of_blocks(name: str, blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    present = [summed(block) for row in blocks for block in row if block is not None]

    def join(*given: Any) -> Any:
        items = iter(given)
        grid = [[None if block is None else next(items) for block in row] for row in blocks]
        return scipy(name)(grid, format=format)

    return astype(rearranged(join, *present), dtype, copy=False)


def _diagonals(
    name: str, diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    options = concrete({"offsets": offsets, "shape": shape})
    if np.isscalar(offsets) and (not len(diagonals) or np.isscalar(diagonals[0])):
        diagonals, options["offsets"] = [diagonals], [options["offsets"]]
    return _of_several(name, diagonals, format, dtype, **options)


def _register(names: str, rule: Callable[..., Any]) -> None:
    for name in names.split():
        add(MODULE, name, functools.partial(rule, name), on_holders=True)


_register(" ".join(f"{format}_{kind}" for format in _FORMATS for kind in ("array", "matrix")), construct)
_register("diags diags_array", _diagonals)
_register("hstack vstack", lambda name, blocks, *args, **kwargs: _of_several(name, blocks, *args, **kwargs))
_register("block_diag", lambda name, mats, *args, **kwargs: _of_several(name, mats, *args, **kwargs))
_register("bmat block_array", _of_blocks)
_register("tril triu", lambda name, A, *args, **kwargs: _of_one(name, A, *args, **kwargs))
_register("spdiags", lambda name, data, *args, **kwargs: _of_one(name, data, *args, **kwargs))
