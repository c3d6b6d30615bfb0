"""`cKDTree` and `KDTree`. Who is whose neighbour is piecewise constant, and distances are worked out again."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from anydiff._numpy.functions.indexing import getitem
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, fixed, inexact, substitute

MODULE = "scipy.spatial"
_SEARCHES = ("count_neighbors", "query_ball_point", "query_ball_tree", "query_pairs")


def _searched(tree: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method whose result is indices or counts."""
    if "weights" in kwargs:
        kwargs["weights"] = fixed(kwargs["weights"], "the weights of count_neighbors")
    args, kwargs = substitute((args, kwargs), Proxy.as_step)
    plain = {key: _plain(value) for key, value in kwargs.items()}
    return getattr(tree, name)(*map(_plain, args), **plain)


def _plain(value: Any) -> Any:
    return value.tree if isinstance(value, TracedTree) else value


def _query(
    tree: Any, data: Any, x: Any, k: Any = 1, eps: Any = 0, p: Any = 2, *args: Any, **kwargs: Any
) -> Any:
    x, p = inexact(x), fixed(p, "the norm of a tree's query")
    indices = _searched(tree, "query", x, k, eps, p, *args, **kwargs)[1]
    is_found = indices < len(data)
    points = x if np.ndim(indices) < x.ndim else x[..., None, :]
    gaps = points - getitem(data, np.where(is_found, indices, 0))
    if tree.boxsize is not None:
        periods = np.where(tree.boxsize > 0, tree.boxsize, np.inf)
        gaps = gaps - tree.boxsize * np.round(gaps / periods)
    return np.where(is_found, np.linalg.norm(gaps, p, -1), np.inf)[()], indices


class TracedTree:
    """Stands in for a tree over traced points."""

    def __init__(self, name: str, data: Any, *args: Any, **kwargs: Any) -> None:
        self.data = array(data).astype(float)
        args, kwargs = fixed((args, kwargs), f"an option of {name}")
        self.tree = getattr(sys.modules[MODULE], name)(substitute(self.data, Proxy.as_step), *args, **kwargs)

    def query(self, *args: Any, **kwargs: Any) -> Any:
        return _query(self.tree, self.data, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _SEARCHES:
            return lambda *args, **kwargs: _searched(self.tree, name, *args, **kwargs)
        if name in ("sparse_distance_matrix", "maxes", "mins"):
            refuse(f"the tree's {name}", hint="Find the pairs with `query_pairs`, and subtract their points.")
        return getattr(vars(self).get("tree"), name)


def _method(name: str, tree: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Of a tree over constant points."""
    return (
        _query(tree, tree.data, *args, **kwargs)
        if name == "query"
        else _searched(tree, name, *args, **kwargs)
    )


for _class in ("cKDTree", "KDTree"):
    add(MODULE, _class, functools.partial(TracedTree, _class), compiles=False, on_holders=True)
    for _name in ("query", *_SEARCHES):
        add(MODULE, f"{_class}.{_name}", functools.partial(_method, _name), compiles=False, on_holders=True)
