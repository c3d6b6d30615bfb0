"""`Sparse`: its options, and its side of the backend protocol. SciPy is imported only when it is needed."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any, ClassVar, Literal

from anydiff._calls.operation import Composite, Operation, operation_for
from anydiff._calls.operator import Operator
from anydiff._protocol import registry
from anydiff._protocol.arrays import Arrays
from anydiff._protocol.backend import Backend, Coordinates, Mode
from anydiff._protocol.names import public
from anydiff._protocol.registry import BackendSpec
from anydiff._wrappers.backend_rule import Refine
from anydiff._wrappers.differentiate_with import chosen
from anydiff._wrappers.wrapper import WrapperCall
from anydiff.errors import BackendConfigError, BackendUnavailableError


@public
@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Sparse(Composite):
    """Makes `jacobian` and `hessian` return a `scipy.sparse.csr_array`, in a few passes of `backend`.

    Rows and columns are in the order of `ravel`. Every other operator is left to `backend`.

    Args:
        backend: The backend, or spec, that differentiates.
        pattern: Where the entries may be: a sparse matrix, whose stored entries count, or an array, whose
            nonzeros do. An entry outside it is an error. Without one, it is detected, and grows as needed.

    >>> import anydiff as ad, numpy as np
    >>> ad.jacobian(lambda x: x[1:] * x[:-1], ad.Sparse(ad.Autograd()), np.array([1.0, 2.0, 3.0])).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """

    name: ClassVar[str] = "sparse"

    backend: Backend
    pattern: Any = None

    def __init__(self, backend: BackendSpec, pattern: Any = None) -> None:
        inner = registry.backend(backend)
        if isinstance(inner, Sparse):
            raise BackendConfigError("Sparse cannot wrap another Sparse.", "Wrap the backend inside it.")
        if pattern is not None:
            require_scipy("Sparse")
            from anydiff._kernels.sparsity.patterns import read

            pattern = read(pattern)
        object.__setattr__(self, "backend", inner)
        object.__setattr__(self, "pattern", pattern)

    def _key(self) -> tuple[object, ...]:
        p = self.pattern
        return self.backend, None if p is None else (p.shape, p.indptr.tobytes(), p.indices.tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sparse) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return Sparse, (self.backend, self.pattern)

    def __str__(self) -> str:
        return self._printed(str)

    def __repr__(self) -> str:
        return self._printed(repr)

    def _printed(self, show: Callable[[object], str]) -> str:
        p = self.pattern
        pattern = "" if p is None else f", pattern=<{p.shape[0]} x {p.shape[1]}, {p.nnz} entries>"
        return f"Sparse({show(self.backend)}{pattern})"

    def to_dict(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"name": self.name, "backend": self.backend.to_dict()}
        if self.pattern is not None:
            from anydiff._kernels.sparsity.patterns import to_spec

            spec["pattern"] = to_spec(self.pattern)
        return spec

    def operation(self, operator: Operator, f: Callable[..., Any], **options: Any) -> Operation:
        if operator.kind not in ("jacobian", "hessian"):
            return operation_for(operator, f, self.backend, **options)
        require_scipy("Sparse")
        from anydiff._composite.sparse.operation import SparseOperation

        return SparseOperation(operator, f, self, **options)

    def choose(self, f: Callable[..., Any], call: WrapperCall, arrays: Arrays) -> Backend:
        return chosen(self.backend, f, call, arrays)

    def refiner(self, inner: Backend, call: WrapperCall) -> Refine | None:
        if self.pattern is None or inner.exact:  # An exact pullback takes one pass as it is.
            return None
        from anydiff._composite.sparse.wrapped import compressed

        return functools.partial(compressed, self.pattern, inner, call.arguments.x.active)

    def bind(self, x: Coordinates) -> Backend:
        return self.backend.bind(x)

    def compiles(self) -> Literal["never", "try", "always"]:
        return self.backend.compiles()

    def first_order(self) -> Backend:
        return self.backend.first_order()

    def second_order(self) -> tuple[Backend, Backend]:
        return self.backend.second_order()

    def modes(self) -> tuple[Mode, ...]:
        return self.backend.modes()


def require_scipy(user: str) -> None:
    try:
        importlib.import_module("scipy.sparse")
    except ImportError as error:
        raise BackendUnavailableError(
            f"{user} needs the package 'scipy', which cannot be imported ({error}).",
            "Install it with: pip install scipy",
        ) from error
