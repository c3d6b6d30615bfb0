"""A long Python loop is compiled as a scan. That must never change a number."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import anydiff as ad
from anydiff_jax._rolling import rolled
from support import close, over

STEPS = 80
X = np.array([0.3, -0.2, 0.5])
DATA = np.random.default_rng(0).uniform(0.5, 1, (STEPS, 3))


def leapfrog(xp, x, data):
    old, new = x, 1.1 * x
    for _ in range(STEPS):
        old, new = new, 2 * new - old + 0.01 * (xp.roll(new, 1) - new - new**3)
    return xp.sum(old * new)


def indexed(xp, x, data):
    table, state = data * x, x
    for i in range(STEPS - 1):
        state = xp.sin(state * table[i] + table[STEPS - 1 - i, 1]) + data[i + 1] * (i / STEPS)
    return xp.sum(state)


def collected(xp, x, data):
    states = [x]
    for row in xp.unstack(data * x):
        states.append(xp.tanh(xp.flip(states[-1]) + row) * x + x)
    return xp.sum(xp.stack(states[::-1]) ** 2) + xp.sum(states[17] * states[-2])


def nested(xp, x, data):
    for i in range(10):
        for _ in range(12):
            x = x + 0.05 * xp.cos(xp.flip(x))
        x = x * data[i]
    return xp.sum(x)


def one_turn_differs(xp, x, data):
    a, b = x, 2 * x
    for i in range(STEPS):
        a, b = xp.sin(a + xp.flip(b)), xp.cos(a if i == 47 else b) * x + b / 2
    return xp.sum(a * b)


def scans(f, *args):
    """How many loops are rolled."""
    (first, *others) = jax.make_jaxpr(rolled(f))(*args).eqns
    if others:
        return 0
    return sum(eqn.primitive.name == "scan" for eqn in first.params["call_jaxpr"].eqns)


@pytest.mark.parametrize("f", [leapfrog, indexed, collected, nested, one_turn_differs])
def test_a_rolled_gradient_is_that_of_autograd(f):
    def portable(x, data):
        return f(ad.namespace(x), x, data)

    assert scans(lambda x, data: (jax.grad(portable)(x, data),), X, DATA) >= 2
    gradient = ad.prepare(ad.gradient, portable, ad.Jax(compile=True), X, DATA)
    close(gradient(X / 2, DATA[::-1]), ad.gradient(portable, ad.Autograd(), X / 2, DATA[::-1]))


@over([ad.Jax(mode="forward", compile=True), ad.Jax(mode="reverse", compile=True)])
def test_a_linear_recurrence_has_the_matrix_power_for_its_derivatives(backend):
    step = np.eye(3) + 0.01 * DATA[:3]
    power = np.linalg.matrix_power(step, 300)

    def f(x):
        for _ in range(300):
            x = step @ x
        return x

    np.testing.assert_allclose(ad.prepare(ad.jacobian, f, backend, X)(X), power, rtol=1e-11)
    hessian = ad.prepare(ad.hessian, lambda x: (f(x) ** 2).sum() / 2, backend, X)
    np.testing.assert_allclose(hessian(X), power.T @ power, rtol=1e-11)


def test_a_chain_of_elementwise_steps_is_left_to_xla():
    def f(x):
        for _ in range(200):
            x = x + 0.01 * x * (1 - x)
        return (x,)

    assert scans(f, X) == 0


def test_random_keys_and_signed_zeros_pass_through_a_loop():
    def f(x, key):
        for i in range(STEPS):
            key, own = jax.random.split(key)
            x = jnp.flip(x) + jnp.copysign(jax.random.uniform(own, (3,)), -0.0 if i % 7 == 3 else 0.0)
        return (x,)

    x, key = jnp.asarray(X), jax.random.key(0)
    assert scans(f, x, key)
    np.testing.assert_allclose(jax.jit(rolled(f))(x, key), f(x, key), rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_loop_of_integers_is_rolled_exactly(seed):
    """Operands come from this turn, earlier ones, the input and literals; now and then, from anywhere."""

    def f(table):
        rng = np.random.default_rng(seed)
        xp, period = ad.namespace(table), rng.integers(3, 9)
        picks = rng.integers(1, period * rng.integers(1, 5), (period, 2))
        extras, values = rng.integers(4, size=period), list(xp.unstack(table[:40]))
        total = table[0]
        for turn in range(60):
            for (first, second), extra in zip(picks, extras, strict=True):
                back = rng.integers(1, len(values)) if rng.random() < 0.004 else second
                other = (turn, table[turn], values[3], 7)[extra]
                values.append(xp.flip(values[-first]) * 3 + (values[-back] ^ other))
                total = total + values[-1]
        kept = [values[i] for i in rng.integers(len(values), size=rng.integers(3))]
        return xp.stack(values[-rng.integers(1, 12) :]), total, *kept

    table = np.random.default_rng(seed).integers(2**31, size=(60, 2), dtype=np.int32)
    assert scans(f, table)
    for result, expected in zip(jax.jit(rolled(f))(table), f(table), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "step",
    [
        lambda x, i: jax.nn.relu(x),
        lambda x, i: jax.lax.cond(x[0] > 0, lambda x: 2 * x, jnp.cos, x),
        lambda x, i: jax.lax.cond(x[0] > 0, lambda x: (2 + (i == 40)) * x, jnp.cos, x),
        lambda x, i: jax.lax.fori_loop(0, 3, lambda _, x: jnp.sin(x), x),
        lambda x, i: jax.checkpoint(lambda x: jnp.sin(x) * x)(x),
    ],
    ids=["custom_jvp", "cond", "cond that differs once", "fori_loop", "checkpoint"],
)
def test_a_turn_may_hold_jaxs_own_control_flow(step):
    def f(x):
        for i in range(STEPS):
            x = x + 0.02 * step(x, i) * x[::-1]
        return x.sum()

    assert scans(lambda x: jax.value_and_grad(f)(x), X) >= 2
    # In the check's plain runs, JAX would compile each `cond` by itself.
    results = ad.prepare(ad.value_and_gradient, f, ad.Jax(compile=True, check_cuts=False), X)(X)
    with jax.disable_jit():
        for result, expected in zip(results, ad.value_and_gradient(f, ad.Jax(), X), strict=True):
            close(result, expected)


def test_layers_with_large_weights_of_their_own_are_not_stacked():
    def f(x, *weights):
        for w in weights:
            x = jnp.tanh(w @ x + 1)
        return (x,)

    assert scans(f, np.ones(4), *[np.ones((4, 4))] * 200) == 1
    assert scans(f, np.ones(40), *[np.ones((40, 40))] * 200) == 0


@pytest.mark.parametrize("derivative", [jax.grad, jax.value_and_grad])
def test_a_loop_over_leaves_is_rolled_only_if_it_has_state(derivative):
    def separate(leaves):
        return sum(jnp.sin(leaf).sum() for leaf in leaves)

    def forced(leaves):
        state = jnp.zeros(3)
        for leaf in leaves:
            state = state + 0.1 * jnp.flip(state) * leaf + leaf
        return state.sum()

    def running(leaves):
        return sum(jnp.sin(total * jnp.flip(total)).sum() for total in itertools.accumulate(leaves))

    def afterwards(leaves):
        return sum(jnp.sin(total * jnp.flip(total)).sum() for total in [*itertools.accumulate(leaves)])

    def count(f):
        return scans(lambda *leaves: tuple(jax.tree.leaves(derivative(f)(leaves))), *[X] * 200)

    assert count(separate) == 0
    assert count(forced) == 2
    assert count(running) == 2
    assert count(afterwards) == 4


def test_a_part_in_float64_keeps_its_precision():
    def f(x):
        for _ in range(STEPS):
            with jax.enable_x64(True):
                x = ((x.astype(jnp.float64) + 1e9) - 1e9).astype(jnp.float32)[::-1] * jnp.float32(1) + 0
        return (x,)

    x = X.astype(np.float32)
    assert scans(f, x) == 0
    np.testing.assert_allclose(jax.jit(rolled(f))(x)[0], x, rtol=1e-5)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_an_enclosing_derivative_keeps_each_turns_rule_and_zeros(outer):
    """The slope of the root is infinite at the constant start, and turn `i` has the slope `i` by its rule."""

    def f(a):
        y, total = jnp.zeros(3), 0.0
        for i in range(STEPS):
            marked = jax.custom_jvp(lambda a: a * 0)
            marked.defjvp(lambda a, da, i=i: (a[0] * 0, i * da[0]))
            total, y = total + jnp.sqrt(y)[::-1] + marked(a), a * a
        return (total.sum(),)

    a = jnp.array([1.0, 2.0, 3.0])
    assert scans(f, a)
    expected = STEPS - 1 + sum(range(STEPS))
    np.testing.assert_allclose(outer(jax.jit(rolled(f)))(a)[0], [expected] * 3, rtol=1e-5)
