"""`FiniteDiff`: its options, and its side of the backend protocol."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from anydiff.extend import Array, Arrays, Flat, errors
from anydiff_finitediff import _bounds
from anydiff_finitediff._stepping import Stepping

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from anydiff_finitediff._differences import Differences


@dataclasses.dataclass(frozen=True, eq=False)
class FiniteDiff(Stepping):
    """Finite differences, for any function that can be evaluated.

    Args:
        method: `"adaptive"` chooses each step from the function's behaviour, extrapolates, and warns where
            its error estimate is poor. `"central"` and `"forward"` take two evaluations and one for each
            direction, and estimate nothing.
        step: The absolute step; for `"adaptive"`, the largest that it may take.
        bounds: `(lower, upper)`, each a number, `None`, an array or a tree like `x`; or SciPy's `Bounds`.
            `f` is never evaluated outside them.
        executor: A `concurrent.futures.Executor` that runs the evaluations.
        progress: Whether to show a tqdm bar.

    >>> import math, anydiff as ad
    >>> round(float(ad.derivative(math.log, ad.FiniteDiff(), 1e-6)), 3)
    1000000.0
    """

    name: ClassVar[str] = "finitediff"

    method: Literal["adaptive", "central", "forward"] = "adaptive"
    step: float | None = None
    bounds: Any = None
    executor: Executor | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        self.check_option("method", "adaptive", "central", "forward")
        self.check_option("progress", False, True)
        step: object = self.step
        if step is not None:
            if isinstance(step, bool) or not isinstance(step, numbers.Real) or not 0 < float(step) < math.inf:
                raise errors.BackendConfigError(
                    f"FiniteDiff does not accept step={step!r}.", "Pass a positive number, or leave it out."
                )
            object.__setattr__(self, "step", float(step))
        if self.bounds is not None:
            object.__setattr__(self, "bounds", _bounds.freeze(self.bounds))
        if self.executor is not None:
            _check_executor(self.executor)

    def _key(self) -> tuple[object, ...]:
        return self.method, self.step, self.bounds, id(self.executor), self.progress, self._coordinates

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def to_dict(self) -> dict[str, Any]:
        self._refuse_executor("written as a spec")
        spec = super().to_dict()
        return spec if self.bounds is None else {**spec, "bounds": _bounds.to_spec(self.bounds)}

    def __getstate__(self) -> dict[str, Any]:
        if self._coordinates is not None:
            return {**vars(self), "executor": None}  # It is on its way to a worker, inside a derivative.
        self._refuse_executor("pickled")
        return vars(self)

    def __copy__(self) -> FiniteDiff:
        return self

    def __deepcopy__(self, memo: object) -> FiniteDiff:
        return self

    def _refuse_executor(self, action: str) -> None:
        if self.executor is not None:
            raise errors.BackendConfigError(
                f"A FiniteDiff with an executor cannot be {action}: the executor belongs to this process.",
                "Use `dataclasses.replace(backend, executor=None)`, and add an executor where it is used.",
            )

    def _at(self, f: Flat, xs: Arrays) -> Differences:
        from anydiff_finitediff import _differences, _evaluate, _site

        site = _site.BasePoint(f, xs, self._coordinates, self.bounds)
        evaluate = _evaluate.Evaluator(site, self.executor, self.progress)
        return _differences.Differences(site, evaluate, self.method, self.step)

    def quadratic(self, f: Flat, xs: Arrays, dxs: Arrays | None) -> tuple[Arrays, Array, Array]:
        from anydiff_finitediff._quadratic import quadratic

        differences = self._at(f, xs)
        return differences.site.ys, *quadratic(differences, dxs)

    def hessian_entries(
        self, f: Flat, xs: Arrays, rows: Array, columns: Array
    ) -> tuple[Arrays, Array, Arrays]:
        from anydiff_finitediff._quadratic import entries

        differences = self._at(f, xs)
        return differences.site.ys, *entries(differences, rows, columns)


FiniteDiff.__module__ = "anydiff_finitediff"  # The name under which it is pickled.


def _check_executor(executor: object) -> None:
    from concurrent.futures import Executor

    if not isinstance(executor, Executor):
        raise errors.BackendConfigError(
            f"FiniteDiff does not accept executor={executor!r:.80}.",
            "Pass an instance of `concurrent.futures.Executor`; for Dask, `client.get_executor()`.",
        )
