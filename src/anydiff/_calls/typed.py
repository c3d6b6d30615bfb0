"""For type checkers only: the operators whose derivative is shaped like `x` give it the type of `x`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar, Unpack, cast, overload

from anydiff._calls.operation import Keywords
from anydiff._protocol.registry import BackendSpec

T = TypeVar("T")
X = TypeVar("X")
Function: TypeAlias = Callable[..., Any]


def typed_as(_: Callable[[], T]) -> Callable[[Function], T]:
    """Gives a function the overloads of a protocol, which several operators can share."""
    return lambda f: cast(T, f)


class _Named(Protocol):
    __name__: str


class _Series(Protocol):
    def to_numpy(self) -> Any: ...


_Converted: TypeAlias = int | list[int] | list[float] | list[list[float]] | _Series | Function
"""What has a derivative of another type: a float for an integer, an array for a list, a dict for a model."""


class _Options(TypedDict, total=False):
    kwargs: Keywords


class _SeedOptions(_Options, total=False):
    batched: bool


# One line for each overload makes a table of them.
# ruff: noqa: E501
# fmt: off
class Gradient(_Named, Protocol):
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: _Converted, /, *args: Any, has_aux: bool = False, **options: Unpack[_Options]) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, /, *args: Any, has_aux: Literal[False] = False, **options: Unpack[_Options]) -> X: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, /, *args: Any, has_aux: Literal[True], **options: Unpack[_Options]) -> tuple[X, Any]: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, /, *args: Any, has_aux: bool, **options: Unpack[_Options]) -> Any: ...


class ValueAndGradient(_Named, Protocol):
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: _Converted, /, *args: Any, has_aux: bool = False, **options: Unpack[_Options]) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, /, *args: Any, has_aux: Literal[False] = False, **options: Unpack[_Options]) -> tuple[Any, X]: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, /, *args: Any, has_aux: Literal[True], **options: Unpack[_Options]) -> tuple[tuple[Any, X], Any]: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, /, *args: Any, has_aux: bool, **options: Unpack[_Options]) -> Any: ...


class Product(_Named, Protocol):
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: _Converted, seed: Any, /, *args: Any, has_aux: bool = False, **options: Unpack[_SeedOptions]) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, seed: Any, /, *args: Any, has_aux: Literal[False] = False, **options: Unpack[_SeedOptions]) -> X: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, seed: Any, /, *args: Any, has_aux: Literal[True], **options: Unpack[_SeedOptions]) -> tuple[X, Any]: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, seed: Any, /, *args: Any, has_aux: bool, **options: Unpack[_SeedOptions]) -> Any: ...


class ValueAndProduct(_Named, Protocol):
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: _Converted, seed: Any, /, *args: Any, has_aux: bool = False, **options: Unpack[_SeedOptions]) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, seed: Any, /, *args: Any, has_aux: Literal[False] = False, **options: Unpack[_SeedOptions]) -> tuple[Any, X]: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, seed: Any, /, *args: Any, has_aux: Literal[True], **options: Unpack[_SeedOptions]) -> tuple[tuple[Any, X], Any]: ...
    @overload
    def __call__(self, f: Function, backend: BackendSpec, x: X, seed: Any, /, *args: Any, has_aux: bool, **options: Unpack[_SeedOptions]) -> Any: ...
