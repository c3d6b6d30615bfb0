"""JAX's transformations on flat functions. JAX's cotangents are the conjugates of anydiff's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from anydiff.extend import Array, Arrays, Flat, Linearization
from anydiff_jax._internals import at_top
from anydiff_jax._rolling import rolled


def jit(f: Callable[..., Any], insists: bool = True) -> Callable[..., Any]:
    return jax.jit(rolled(f, insists), keep_unused=True)  # An `x` that is dropped would not set the device.


def conjugate(a: Array | None) -> Array | None:
    return a if a is None or a.dtype.kind != "c" else jnp.conj(a)


def zero(aval: Any) -> ad.Zero:
    return ad.Zero(aval.to_tangent_aval())


def pushforward(f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
    result: tuple[Arrays, Arrays] = jax.jvp(lambda *xs: list(f(xs)), tuple(xs), tuple(dxs))
    return result


def pullback(f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
    ys, vjp = jax.vjp(lambda *xs: list(f(xs)), *xs)

    def pull(dys: Arrays) -> Arrays:
        seeds = [zero(jax.typeof(y)) if dy is None else conjugate(dy) for dy, y in zip(dys, ys, strict=True)]
        return list(map(conjugate, vjp(seeds)))

    return ys, pull


def linearize(f: Flat, xs: Arrays, from_pullback: bool) -> Linearization:
    if from_pullback:
        ys, pull = pullback(f, xs)
        return ys, _adjoint(pull, ys), pull
    ys, jvp = jax.linearize(lambda *xs: list(f(xs)), *xs)

    def push(dxs: Arrays) -> Arrays:
        return list(jvp(*dxs))

    return ys, push, _adjoint(push, xs)


def _adjoint(linear: Flat, inputs: Arrays) -> Flat:
    kept: dict[tuple[int, ...], Flat] = {}

    def adjoint(seeds: Arrays) -> Arrays:
        given = tuple([i for i, seed in enumerate(seeds) if seed is not None])

        def selected(*inputs: Array) -> Arrays:
            outputs = linear(inputs)
            return [outputs[i] for i in given]

        transposed = kept.get(given) or jax.linear_transpose(selected, *inputs)
        if at_top():  # Tracing is half of the cost. Under a transformation, it could keep that one's tracers.
            kept[given] = transposed
        return list(map(conjugate, transposed([conjugate(seeds[i]) for i in given])))

    return adjoint
