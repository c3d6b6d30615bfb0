"""Mutable arrays and views, on frameworks that have neither.

Each entry of an array has an id that says where, among the pieces ever written, its value lies. The ids form
a real NumPy array, so NumPy itself works out what a view sees and what an assignment hits. Reading gathers.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from anydiff._numpy.boxes import box_of, shape_of
from anydiff._numpy.steps import Step, retake
from anydiff._numpy.trace import Trace, refuse
from anydiff._protocol.arrays import Array

# Slices joined end to end beat a gather while there are at most this many more of them than pieces.
_SPARE_SLICES = 8
# Taking the steps again after each write of a long loop would cost too much.
_GUARDED_WRITES = 5
_SMALLEST_BOX = 16
_SMALL_WRITES = 12
"""How many small writes, such as those to a grid's edges, may follow a large one as updates of the whole."""


class Undefined(NamedTuple):
    """A piece that may be carried along, but not used."""

    shape: tuple[int, ...]
    what: str
    why: str


class Memory:
    """What an array shares with its views. A piece is the framework's array, or a constant NumPy one."""

    __slots__ = (
        *("__weakref__", "_ids", "_small_writes", "_starts"),
        *("dtype", "guessed_order", "pieces", "step", "tracing", "twins", "version"),
    )

    def __init__(self, trace: Trace, first: Array, dtype: np.dtype[Any]) -> None:
        self.tracing, self.dtype, self.pieces, self.version = trace, dtype, [first], 0
        self._starts = [0]
        self._ids: Any = None
        self.step: Step | None = None
        """What gave the first piece."""
        self.guessed_order = False
        """Whether it has a view that is one only in C order. NumPy's results follow their operands' order."""
        self.twins: WeakKeyDictionary[Memory, Any] | None = None
        """In a recording, those that it may really be, depending on a branch, each with the branch's site."""
        self._small_writes = 0
        """How many more writes to small boxes go straight into the whole array."""

    def _note_write(self) -> None:
        if self.twins:
            self.tracing.recording.leave_to_guard(next(iter(self.twins.values())))
        if self.guessed_order and self.tracing.observed is not None:
            self.tracing.observed.doubt("layout")

    def ids(self) -> Any:
        if self._ids is None:
            shape = tuple(self.pieces[0].shape)
            self._ids = np.arange(math.prod(shape)).reshape(shape)
        return self._ids

    def replace(self, value: Array) -> None:
        """Let one piece, of the array's own shape, stand for all the others."""
        if self._ids is not None:
            self._ids[...] = np.arange(self._ids.size).reshape(self._ids.shape)
        self.pieces, self._starts, self.step = [value], [0], None

    def assign(self, value: Array) -> None:
        """Write to all of the array."""
        self.replace(value)
        self.version += 1
        self._note_write()

    def add(self, piece: Array) -> Any:
        """The ids of a new piece."""
        # The gap of one keeps a run of consecutive ids inside one piece.
        start = self._starts[-1] + math.prod(self.pieces[-1].shape) + 1
        self.pieces.append(piece)
        self._starts.append(start)
        shape = tuple(piece.shape)
        return np.arange(start, start + math.prod(shape)).reshape(shape) if shape else np.array(start)

    def write(self, ids: Any, key: Any, piece: Array) -> None:
        """`ids[key] = piece`, for a view `ids` of this memory's."""
        self.version += 1
        self._note_write()
        if self.step is not None and (self.tracing.condition is not None or not self.step.is_current):
            self.step = None
        if self.tracing.recording and self.step is None and self._write_box(ids, key, piece):
            return
        ids[key] = self.add(piece)
        if self.step is not None and len(self.pieces) <= _GUARDED_WRITES:
            is_kept = self.tracing.constant(self._ids < self._ids.size, np.dtype(bool))
            self.pieces[0] = retake(self.tracing, self.step, is_kept)[0]

    def _grid(self) -> Any:
        """The ids in the array's own shape."""
        return self.ids()

    def _on_grid(self) -> Array:
        """The only piece, in that shape."""
        whole, shape = self._piece(0), self._grid().shape
        return whole if tuple(whole.shape) == shape else self.tracing.xp.reshape(whole, shape)

    def _write_box(self, ids: Any, key: Any, piece: Array) -> bool:
        """Update the whole array at once, as a stencil's turn does, so that a compiler gets slices and no gathers."""
        size, grid, xp = math.prod(piece.shape), self._grid(), self.tracing.xp
        is_large = size >= _SMALLEST_BOX and 4 * size >= grid.size
        self._small_writes = _SMALL_WRITES if is_large else self._small_writes - 1
        if self._small_writes < 0 or any(type(each) is Undefined for each in (piece, *self.pieces)):
            return False
        if len(self.pieces) > 1:
            self.read(self.ids())
        view = np.asarray(ids[key])
        if view.size != size or (box := box_of(view, grid)) is None:
            return False
        self._note_kept(box)
        piece = xp.reshape(
            self.tracing.constant(piece, self.dtype) if type(piece) is np.ndarray else piece, shape_of(box)
        )
        whole = piece if size == grid.size else xp.update(self._on_grid(), box, piece)
        self.pieces = [xp.reshape(whole, self.ids().shape)]
        return True

    def _note_kept(self, box: tuple[slice, ...]) -> None:
        """The entries outside `box` go on into a new piece."""

    def read(self, ids: Any) -> Array:
        if self._small_writes > 0 and len(self.pieces) == 1 and (box := box_of(ids, self._grid())):
            return self.tracing.xp.reshape(self._on_grid()[box], ids.shape)
        if not ids.shape and ids is not self._ids:
            return self._entry(int(ids))
        xp, flat = self.tracing.xp, np.ravel(ids)
        if not flat.size:
            return self.tracing.constant(np.zeros(ids.shape), self.dtype)
        begins = np.concatenate([[0], np.flatnonzero(flat[1:] - flat[:-1] != 1) + 1])
        lengths = np.concatenate([begins[1:], [flat.size]]) - begins
        extra = len(begins) - _SPARE_SLICES
        if extra <= 0 or (
            not self.tracing.recording
            and extra <= len(self.pieces)
            and extra <= len(self._used(flat[begins]))
        ):
            parts = list(map(self._run, flat[begins].tolist(), lengths.tolist()))
        else:
            which = np.searchsorted(self._starts, flat, side="right") - 1
            used = np.flatnonzero(np.bincount(which))
            parts = [self._piece(index) for index in used.tolist()]
            shifts = np.array(self._starts)
            shifts[used] -= np.cumsum([0] + [math.prod(part.shape) for part in parts[:-1]])
            positions = self.tracing.constant(flat - shifts[which], flat.dtype)
            parts = [xp.take(self._join(parts), positions, axis=0)]
        result = parts[0] if len(parts) == 1 else self._join(parts)
        result = result if tuple(result.shape) == ids.shape else xp.reshape(result, ids.shape)
        if ids is self._ids and len(self.pieces) > 1:
            self.replace(result)
        return result

    def _used(self, ids: Any) -> Any:
        """The pieces that `ids` lie in. Those that a long loop has written over do not count."""
        return np.unique(np.searchsorted(self._starts, ids, side="right"))

    def _piece(self, index: int) -> Array:
        piece = self.pieces[index]
        if type(piece) is Undefined:
            refuse(piece.what, piece.why)
        return self.tracing.constant(piece, self.dtype) if isinstance(piece, np.ndarray) else piece

    def _entry(self, place: int) -> Array:
        index = bisect.bisect_right(self._starts, place) - 1
        piece, offset = self.pieces[index], place - self._starts[index]
        if not piece.shape or type(piece) is Undefined:
            return self._piece(index)
        if isinstance(piece, np.ndarray):
            return self.tracing.constant(piece.flat[offset], self.dtype)
        return self._flat(piece)[offset]

    def _run(self, first: int, length: int) -> Array:
        index = bisect.bisect_right(self._starts, first) - 1
        piece, offset = self.pieces[index], first - self._starts[index]
        if length == math.prod(piece.shape) or type(piece) is Undefined:
            return self._piece(index)
        if isinstance(piece, np.ndarray):
            return self.tracing.constant(piece.reshape(-1)[offset : offset + length], self.dtype)
        return self._flat(piece)[offset : offset + length]

    def _flat(self, a: Array) -> Array:
        return a if len(a.shape) == 1 else self.tracing.xp.reshape(a, (-1,))

    def _join(self, parts: list[Array]) -> Array:
        if len(parts) == 1:
            return self._flat(parts[0])
        if not any(part.shape for part in parts):
            return self.tracing.xp.stack(parts)
        if (
            self.tracing.recording and len(parts) > _SPARE_SLICES
        ):  # One operation, however many turns made them.
            return self.tracing.xp.concat(parts, axis=None)
        return self.tracing.xp.concat([self._flat(part) for part in parts])


class ComplexPart(Memory):
    """The real or the imaginary part of a complex array, kept in step with it through `get` and `put`."""

    __slots__ = ("_get", "_put", "_whole")

    def __init__(
        self, whole: Memory, dtype: np.dtype[Any], get: Callable[[], Array], put: Callable[[Array], None]
    ):
        self._whole, self._get, self._put = whole, get, put
        super().__init__(whole.tracing, get(), dtype)

    version: Any = property(lambda self: self._whole.version, lambda self, _: None)

    def assign(self, value: Array) -> None:
        self._put(value)

    def write(self, ids: Any, key: Any, piece: Array) -> None:
        self.replace(self._get())
        super().write(ids, key, piece)
        self._put(super().read(self.ids()))

    def read(self, ids: Any) -> Array:
        self.replace(self._get())
        return super().read(ids)


class Shadow(Memory):
    """The memory of a real NumPy array that traced values were written into.

    The hooks hand out proxies in its place. Meanwhile the real entries are NaN, so that code that gets past
    the hooks cannot compute with old values unnoticed.
    """

    __slots__ = ("_written", "before", "owner", "proxies", "real", "was_read")

    def __init__(self, trace: Trace, owner: Any) -> None:
        self.owner, self.real = owner, owner.ravel(order="K")
        if owner.size and not np.may_share_memory(self.real, owner):
            refuse("an array over another library's memory", "cannot hold traced values")
        self.before = self.real.copy()
        self.proxies: dict[int, Any] = {}
        self._written: tuple[Any, Any] = None, None
        """The last view of the ids that was written to, with the same view of the real array."""
        self.was_read = np.zeros(owner.size if trace.recording else 0, bool)
        """In a recording: which of the entries from before the run have been read."""
        super().__init__(trace, self.before, owner.dtype)

    def ids_of(self, real: Any) -> Any:
        """The ids of `real`, any view of the owner."""
        if real.dtype != self.dtype:
            refuse("a view with another dtype", "cannot share traced values")
        return self._like(real, self.ids(), self.real)

    def write(self, ids: Any, key: Any, piece: Array) -> None:
        super().write(ids, key, piece)
        if self._written[0] is not ids:
            self._written = ids, self._like(ids, self.real, self.ids())
        self._written[1][key] = np.nan

    def was_written(self) -> Any:
        return np.isnan(self.real) & ~np.isnan(self.before)

    def _grid(self) -> Any:
        return self.ids().reshape(self.owner.shape) if self.owner.flags.c_contiguous else self.ids()

    def _note_kept(self, box: tuple[slice, ...]) -> None:
        if self.pieces[0] is self.before:
            is_kept = np.ones(self._grid().shape, bool)
            is_kept[box] = False
            self.was_read |= is_kept.ravel()

    def read(self, ids: Any) -> Array:
        if self.was_read.size and self.pieces[0] is self.before:
            self.was_read[ids[ids < self.was_read.size]] = True
        # An index array gives a copy of the ids, which may have them in any order.
        if ids.size == self.before.size and ids.flags.c_contiguous and np.may_share_memory(ids, self.ids()):
            whole = super().read(self.ids())
            return whole if tuple(whole.shape) == ids.shape else self.tracing.xp.reshape(whole, ids.shape)
        return super().read(ids)

    def close(self) -> None:
        """Give the real array what plain NumPy would have left, or its old values while compiling."""
        self.real[...] = self.before
        samples = [p if isinstance(p, np.ndarray) else self.tracing.sample(p) for p in self.pieces]
        if not self.tracing.is_abandoned and all(sample is not None for sample in samples):
            values = np.empty(self._starts[-1] + math.prod(self.pieces[-1].shape), self.dtype)
            for start, piece in zip(self._starts, samples, strict=True):
                values[start : start + piece.size] = piece.reshape(-1)
            self.real[...] = values[self.ids()]
        else:
            self.tracing.contact.undid_store = True

    @staticmethod
    def _like(view: Any, target: Any, source: Any) -> Any:
        """The view of `target` that `view` is of `source`."""
        offset = view.__array_interface__["data"][0] - source.__array_interface__["data"][0]
        offset, *strides = (n // source.itemsize * target.itemsize for n in (offset, *view.strides))
        result = np.ndarray(view.shape, target.dtype, target, offset if view.size else 0, strides)
        result.flags.writeable = view.flags.writeable
        return result


def owner_of(a: Any) -> Any:
    """The NumPy array that all views of `a`'s memory lead back to."""
    owner, base = a, a.base
    while base is not None:
        owner, base = base if isinstance(base, np.ndarray) else owner, getattr(base, "base", None)
    return owner
