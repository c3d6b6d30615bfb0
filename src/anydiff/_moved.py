"""The modules that pickles of format version 1 name, and what now stands for their contents."""

import collections
import pkgutil
import sys
import types
from typing import Any

_MOVED = {
    "_auto": {"Auto": "anydiff:Auto"},
    "_framework": {"Spec": "anydiff.extend:Spec", "NUMPY": "anydiff._protocol.framework:NUMPY"},
    "_prepare": {"Prepared": "anydiff._moved:_prepared"},
    "_request": {"Request": "types:SimpleNamespace", "Operator": "anydiff._moved:_Operator"},
    "_rules": {},
    "_rules.custom_rule": {"CustomRule": "anydiff._wrappers.custom_rule:CustomRule"},
    "_rules.differentiate_with": {"DifferentiateWith": "anydiff:DifferentiateWith"},
    "_rules.implicit": {"Implicit": "anydiff._wrappers.implicit:Implicit"},
    "_second_order": {"SecondOrder": "anydiff:SecondOrder"},
    "_sparse": {},
    "_sparse.backend": {"Sparse": "anydiff:Sparse"},
}

_Operator = collections.namedtuple("_Operator", "name kernel keep seeded order scalar")


def _prepared(request: Any, x: Any, kwargs: Any) -> Any:
    import anydiff
    from anydiff._calls.signatures import input_type

    op = getattr(anydiff, request.operator.name)
    prepared = anydiff.prepare(op, request.f, request.backend, has_aux=request.has_aux, kwargs=kwargs)
    prepared._expected = input_type(x)
    return prepared


class _OldModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if (target := _MOVED[self.__name__.removeprefix("anydiff.")].get(name)) is None:
            raise AttributeError(name)
        return pkgutil.resolve_name(target)


sys.modules.update({f"anydiff.{name}": _OldModule(f"anydiff.{name}") for name in _MOVED})
