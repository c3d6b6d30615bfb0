"""A prepared gradient on MLX and TensorFlow against `mx.compile` and `tf.function` by hand, as a Markdown table.

`python benchmarks/frameworks.py [mlx] [tensorflow]`
"""

import sys

import numpy as np

import anydiff as ad
from timing import ratio

TARGETS = {10: 1.25, 1_000_000: 1.05}


def rosenbrock(total):
    return lambda x: total(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def on_mlx(values):
    import mlx.core as mx

    x, f = mx.array(values, dtype=getattr(mx, values.dtype.name)), rosenbrock(mx.sum)
    ours, theirs = ad.prepare(ad.gradient, f, ad.MLX(), x), mx.compile(mx.grad(f))
    np.testing.assert_allclose(ours(x), theirs(x), rtol=1e-5, atol=1e-3)
    return ratio(lambda: mx.eval(ours(x)), lambda: mx.eval(theirs(x)))


def on_tensorflow(values):
    import tensorflow as tf

    x, f = tf.constant(values), rosenbrock(tf.reduce_sum)

    @tf.function
    def theirs(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    ours = ad.prepare(ad.gradient, f, ad.TensorFlow(), x)
    np.testing.assert_allclose(ours(x), theirs(x), rtol=1e-5, atol=1e-3)
    return ratio(lambda: ours(x), lambda: theirs(x))


def main(names):
    print(
        "| backend | n | dtype | anydiff, µs | by hand, µs | ratio | target |\n|---|---|---|---|---|---|---|"
    )
    for name in names:
        for n, target in TARGETS.items():
            for dtype in ("float32", "float64"):
                values = np.random.default_rng(0).random(n).astype(dtype)
                value, ours, theirs = {"mlx": on_mlx, "tensorflow": on_tensorflow}[name](values)
                cells = f"{ours * 1e6:,.0f} | {theirs * 1e6:,.0f} | {value:.2f} | {target}"
                print(f"| {name} | {n:,} | {dtype} | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["mlx", "tensorflow"])
