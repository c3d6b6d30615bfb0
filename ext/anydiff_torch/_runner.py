"""Runs a function on tensors. The first run finds out what it needs; later runs pay only for that."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from anydiff.extend import Array, Arrays, Escapes, Invoke, errors
from anydiff_torch._cuts import NeedsMixing, is_traced, read, watched
from anydiff_torch._graph import rewinder, state
from anydiff_torch._internals import WROTE_TO_LEAF, version
from anydiff_torch._mixing import mixed, needs_mixing

_SMALL = 4096
"""Constants of up to this many elements are always copied: it costs about as much as watching them."""


class TorchRunner:
    def __init__(self, check_cuts: bool) -> None:
        self._check_cuts = self._is_first = check_cuts
        self._learned = False
        self._mixing = False
        self._writes = False

    def __call__(self, invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        if self._is_first:
            self._is_first, state.first_runs = False, state.first_runs + 1
        if constants:  # A tensor made in inference mode cannot be put on a tape.
            constants = [c.clone() if type(c) is Tensor and c.is_inference() else c for c in constants]
        mixing = self._mixing
        try:
            if not self._learned:
                return self._learn(invoke, xs, constants, mixing)
            if self._writes or torch.is_inference_mode_enabled():  # No versions are kept in inference mode.
                return (mixed(invoke) if mixing else invoke)(_copied(xs), _copied(constants))
            return self._lend(mixed(invoke) if mixing else invoke, xs, constants)
        except NeedsMixing:
            pass
        except (TypeError, RuntimeError, ValueError, UserWarning, DeprecationWarning) as error:
            if mixing or isinstance(error, errors.DifferentiationError) or not needs_mixing(error):
                raise
        result = self._learn(invoke, xs, constants, mixing=True)
        self._mixing = True
        return result

    def _lend(self, invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        """Run on the caller's own memory, since the function has not written to its arguments so far."""
        lent, given = xs, constants
        if constants:
            lent = [*xs, *filter(_is_large, constants)]
            given = [c if _is_large(c) else _copy(c) for c in constants]
        versions = [*map(version, lent)]
        try:
            result = invoke(xs, given)
        except RuntimeError as error:
            # torch refuses to write to a leaf, so nothing is lost yet.
            if WROTE_TO_LEAF not in str(error) or versions != [*map(version, lent)]:
                raise
            self._writes = True
            return invoke(_copied(xs), _copied(constants))
        if versions != [*map(version, lent)]:
            self._writes = True
            raise errors.UnsupportedInputError(
                "`<f>` wrote into an array that it was given, which it did not do when it was prepared. "
                "The array was not copied, so the caller's has changed.",
                "Restore the array and call again: it is copied from now on. Or write to a `.clone()`.",
            )
        return result

    def _learn(self, invoke: Invoke, xs: Arrays, constants: Arrays, mixing: bool) -> tuple[Arrays, Any]:
        """Run on copies, under watch."""

        def watch(escapes: Escapes | None, at: Arrays) -> tuple[Arrays, Any]:
            originals = [*at, *constants]
            copies = _copied(originals)
            run = watched(mixed(invoke) if mixing else invoke, escapes, mixing)
            result = run(copies[: len(at)], copies[len(at) :])
            self._writes = self._writes or any(map(_differs, copies, originals))
            return result

        traced = any(map(is_traced, xs))
        if self._check_cuts and traced:
            result = Escapes.check(watch, xs, read=read, shift=_shift, rewind=rewinder())
        else:
            result = watch(None, xs)
        self._learned = self._learned or traced or not self._check_cuts
        return result


def _is_large(a: Array) -> bool:
    return isinstance(a, Tensor) and a.numel() > _SMALL and not a.is_inference()


def _copy(a: Array) -> Array:
    return a.clone() if isinstance(a, Tensor) else a.copy() if type(a) is np.ndarray else a


def _copied(arrays: Arrays) -> Arrays:
    return [_copy(a) for a in arrays]


def _differs(copy: Array, original: Array) -> bool:
    if not isinstance(copy, Tensor):
        return False
    if copy.is_inference() or version(copy):
        return True
    try:  # A write through `.data` or `.numpy()` leaves the version as it was.
        return not torch.equal(copy, original)
    except RuntimeError:  # It has no single value, as under `vmap`.
        return True


def _shift(x: Tensor, step: Array) -> Tensor:
    return x + torch.as_tensor(step, dtype=x.dtype, device=x.device)
