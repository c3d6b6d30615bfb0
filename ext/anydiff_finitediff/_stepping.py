"""What `FiniteDiff` and `ComplexStep` share: both step from `x`, in many directions at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from anydiff.extend import Array, Arrays, Backend, Coordinates, Flat, Linearization, Mode

if TYPE_CHECKING:
    from anydiff_finitediff._site import BasePoint


class Pushforward:
    """The map `dxs -> dys` at one site. `batch` takes many directions, along a first axis."""

    site: BasePoint

    def __call__(self, dxs: Arrays) -> Arrays:
        return [dy[0] for dy in self.batch([np.asarray(dx)[None] for dx in dxs])]

    def batch(self, batch: Arrays) -> list[Array]:
        raise NotImplementedError


class Stepping(Backend):
    """The backend protocol, for a subclass that supplies `_at`."""

    exact: ClassVar[bool] = False
    prefers: ClassVar[Mode] = "forward"

    def _at(self, f: Flat, xs: Arrays) -> Pushforward:
        """The numerics are imported here, so that making a backend stays cheap."""
        raise NotImplementedError

    @property
    def _coordinates(self) -> Coordinates | None:
        """What `bind` was given. It is no field, as the fields are the user's options."""
        return vars(self).get("_bound_to")

    def bind(self, x: Coordinates) -> Self:
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), _bound_to=x)
        return bound

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        push = self._at(f, xs)
        return push.site.ys, push(dxs)

    def linearize(self, f: Flat, xs: Arrays) -> Linearization:
        push = self._at(f, xs)
        return push.site.ys, push, None

    def vmap(self, f: Flat, batch: Arrays) -> Arrays | None:
        return f.batch(batch) if isinstance(f, Pushforward) else None
