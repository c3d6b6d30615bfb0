import collections
import dataclasses
import typing
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import anydiff as ad
from support import BACKENDS, EXACT, IN_EACH_MODE, call, close, over, plain


@dataclasses.dataclass
class State:
    idxs: object
    u: object
    p: object
    t: object


@dataclasses.dataclass(frozen=True)
class Record:
    u: float
    v: float
    note: object = None


class Named(typing.NamedTuple):
    u: float
    v: float
    note: object = None


def squares(x):
    return (x**2).sum()


@over(BACKENDS)
def test_integer_fields_pass_through_and_unused_ones_get_zeros(backend, prepared):
    state = State(np.array([0, 1]), np.array([1.0, 2.0, 3.0]), np.array([4.0, 5.0]), 0.0)
    result = call(prepared, ad.gradient, lambda s: sum(s.u[i] for i in s.idxs), backend, state)
    assert type(result) is State and result.idxs is None
    close(result.u, [1, 1, 0], backend)
    close(result.p, [0, 0], backend)
    close(result.t, 0, backend)


@over(BACKENDS)
def test_one_array_in_two_places_gets_two_gradients(backend, prepared):
    a = np.array([1.0, 2.0])
    for x in ((a, a), (t := torch.tensor(a, requires_grad=backend == ad.Torch()), t)):
        result = call(prepared, ad.gradient, lambda x: squares(x[0]) + 3 * x[1].sum(), backend, x)
        close([plain(r) for r in result], [[2, 4], [3, 3]], backend)


@over(EXACT)
def test_float32_stays_float32_through_a_count(backend, prepared):
    def f(x):
        return (x**3).sum() / ad.namespace(x).count_nonzero(x > 3)

    result = call(prepared, ad.gradient, f, backend, np.arange(1, 10, dtype="float32"))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, np.arange(1, 10) ** 2 / 2, rtol=1e-6)


@over(BACKENDS)
@pytest.mark.parametrize("x", [[1, 3], np.array([1, 3]), pd.Series([1, 3])], ids=["list", "array", "series"])
def test_integers_alone_are_taken_as_float64(backend, x, prepared):
    result = call(prepared, ad.gradient, lambda x: x[0] * x[1] / 4, backend, x)
    assert result.dtype == np.float64
    close(result, [0.75, 0.25], backend)


@over(BACKENDS)
def test_float64_needs_no_global_flag(backend, prepared):
    close(call(prepared, ad.gradient, lambda x: squares(x - 1e8), backend, [1e8 + 1]), [2.0], backend)
    assert not jax.config.jax_enable_x64


def read_only(a):
    a.flags.writeable = False
    return a


@over(BACKENDS)
@pytest.mark.parametrize(
    "x",
    [
        np.arange(3.0)[::-1],
        read_only(np.arange(3.0)),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.arange(3.0).astype(">f8"),
        np.broadcast_to(np.arange(3.0), (2, 3)),
    ],
    ids=["reversed", "read-only", "fortran", "big-endian", "broadcast"],
)
def test_any_memory_layout_will_do(backend, x, prepared):
    result = call(prepared, ad.gradient, squares, backend, x)
    close(result, 2 * x, backend)
    assert result.flags.writeable and not np.shares_memory(result, x)


@over([*BACKENDS, *IN_EACH_MODE])
def test_empty_constant_and_linear_functions(backend):
    x = np.array([2.0, 5.0])
    assert ad.jacobian(lambda x: 2 * x, backend, np.zeros(0)).shape == (0, 0)
    close(ad.jacobian(lambda x: x[:1] * x[1:], backend, x), [[5, 2]], backend)
    close(ad.gradient(lambda x: x[:1] * x[1:], backend, x), [5, 2], backend)
    close(ad.hessian(lambda x: 5 * x[0] - x[1], backend, x), np.zeros((2, 2)), backend, order=2)
    for constant in (4.0, 4, np.float32(4)):
        close(ad.gradient(lambda x, c=constant: c, backend, x), [0, 0])
        close(ad.hvp(lambda x, c=constant: c, backend, x, x), [0, 0])
    close(ad.gradient(lambda x: x[0] ** 2, backend, (3.0, 1.0)), [6, 0], backend)


@over(BACKENDS)
@pytest.mark.parametrize("cls", [Record, Named])
def test_records_keep_their_type(backend, cls, prepared):
    result = call(prepared, ad.gradient, lambda p: p.u**2 * p.v, backend, cls(3.0, 2.0))
    assert type(result) is cls and result.note is None and type(result.u) is np.float64
    close([result.u, result.v], [12, 9], backend)


@over(BACKENDS)
@pytest.mark.parametrize(
    "make", [np.array, lambda a: torch.tensor(a, dtype=torch.float64)], ids=["numpy", "torch"]
)
def test_a_function_that_writes_to_its_arguments_changes_nothing(backend, make, prepared):
    def f(x, scale):
        x *= 3
        scale *= 2
        return squares(x) * scale.sum()

    x, scale = make([1.0, 2.0]), make([0.5])
    close(call(prepared, ad.gradient, f, backend, x, scale), [18, 36], backend)
    close(x, [1, 2])
    close(scale, [0.5])


@over(BACKENDS)
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_torch_may_have_its_recording_off(backend, mode, prepared):
    with mode():
        x, scale = torch.tensor([1.0, 2.0], dtype=torch.float64), torch.ones(2, dtype=torch.float64)
        close(call(prepared, ad.gradient, lambda x, s: (s * x**3).sum(), backend, x, scale), [3, 12], backend)
        close(call(prepared, ad.hvp, lambda x: (x**3).sum(), backend, x, scale), [6, 12], backend, order=2)
        assert not torch.is_grad_enabled()


@over([*BACKENDS, *IN_EACH_MODE])
def test_complex_numbers_follow_one_convention(backend):
    z, dz, dy = 0.5 + 0.8j, 0.3 - 2j, -1 + 0.25j
    close(ad.gradient(lambda z: z.real + 3 * z.imag, backend, 1 + 1j), 1 + 3j, backend)
    close(ad.pushforward(lambda z: z * z, backend, z, dz), 2 * z * dz, backend)
    close(ad.pullback(lambda z: z * z, backend, z, dy), np.conj(2 * z) * dy, backend)
    close(ad.hvp(lambda z: (z * z).real, backend, z, dz), 2 * np.conj(dz), backend, order=2)
    close(
        ad.jacobian(lambda x: x * x * (1 + 2j), backend, np.array([1.0, 2.0])),
        np.diag([2 + 4j, 4 + 8j]),
        backend,
    )


@over(BACKENDS)
def test_an_unprepared_call_caches_nothing(backend):
    s = {"k": 1}

    def f(x):
        return s["k"] * x**2

    close(ad.derivative(f, backend, 3.0), 6, backend)
    s["k"] = 5
    close(ad.derivative(f, backend, 3.0), 30, backend)


@over(BACKENDS)
def test_an_integer_seed_counts_as_floats(backend, prepared):
    x, seed = np.array([1.0, 2.0]), np.array([100, -1], dtype="int8")
    close(call(prepared, ad.hvp, lambda x: (x**3).sum(), backend, x, seed), [600, -12], backend, order=2)
    close(call(prepared, ad.pushforward, lambda x: x**2, backend, x, seed), [200, -4], backend)


@over(BACKENDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("library", [np, jnp, torch], ids=["numpy", "jax", "torch"])
def test_results_have_the_array_type_and_precision_of_x(backend, library, dtype, prepared):
    with jax.enable_x64(True):
        x = library.asarray(np.array([1.0, 2.0], dtype))
    for result in call(prepared, ad.value_and_jacobian, lambda x: x**2, backend, x):
        assert type(result) is type(x) and result.dtype == x.dtype
    np.testing.assert_allclose(plain(result), [[2, 0], [0, 4]], atol=1e-4)


@over(BACKENDS)
def test_an_opaque_argument_arrives_as_the_same_object(backend):
    model, seen = type("Model", (), {})(), []
    ad.gradient(lambda x, m, log: log.append(m) or x, backend, 1.0, model, seen)
    assert seen and all(m is model for m in seen)


@over(BACKENDS)
def test_a_registered_jax_tree_is_a_tree(backend):
    @jax.tree_util.register_pytree_node_class
    class Pair:
        def __init__(self, a, b):
            self.a, self.b = a, b

        def tree_flatten(self):
            return (self.a, self.b), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    result = ad.gradient(lambda p: p.a * p.b, backend, Pair(2.0, 3.0))
    close([result.a, result.b], [3, 2], backend)


leaves = st.one_of(st.floats(-9, 9), st.integers(0, 3).map(lambda n: np.arange(float(n))), st.none())
trees = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.tuples(inner, inner),
        st.dictionaries(st.sampled_from("zyx"), inner).map(collections.OrderedDict),
        st.builds(Record, inner, inner),
    ),
    max_leaves=6,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(trees)
def test_the_gradient_of_half_the_squared_norm_is_the_tree_itself(tree):
    x = (1.5, tree)
    vector, unravel = ad.ravel(x)
    result = ad.gradient(lambda x: squares(ad.ravel(x)[0]) / 2, ad.Autograd(), x)
    assert repr(result) == repr(unravel(vector))


def test_a_constant_that_jax_met_in_float32_is_not_rounded_in_float64():
    matrix = np.array([[0.1, 0.2], [0.3, 0.7]])
    narrow = jax.jit(lambda x: matrix @ x)
    narrow(jnp.ones(2))
    wide = ad.prepare(ad.jacobian, lambda x: matrix @ x, ad.Jax(), np.ones(2))
    assert (wide(np.ones(2)) == matrix).all()
    assert jax.jit(lambda x: matrix @ x + 1)(jnp.ones(2)).dtype == "float32"


@over([*BACKENDS, *IN_EACH_MODE])
def test_a_buffer_that_the_function_refills_counts_as_it_was_at_each_use(backend, prepared):
    buffer = np.zeros(2)

    def f(x):
        total = 0
        for row in ([1, 2], [10, 20]):
            buffer[:] = row
            total = total + buffer * x * x
        return total

    close(call(prepared, ad.jacobian, f, backend, np.ones(2)), np.diag([22, 44]), backend)


@over(BACKENDS)
def test_a_write_that_a_tape_cannot_follow_has_numpys_meaning(backend, prepared):
    def f(x):
        x *= 3
        x[0] = x[1] * x[0]
        return x

    close(call(prepared, ad.jacobian, f, backend, np.array([1.0, 2.0])), [[18, 9], [0, 3]], backend)


def squared_if_array(x):
    return x**2 if isinstance(x, np.ndarray) else x


def squared_unless_it_fails(x):
    try:
        return np.asarray(x) ** 2
    except Exception:
        return x


@over(BACKENDS)
@pytest.mark.parametrize("helper", [squared_if_array, squared_unless_it_fails])
def test_numpy_code_takes_the_path_that_it_takes_on_numpy(backend, helper, prepared):
    close(
        call(prepared, ad.gradient, lambda x: helper(x).sum(), backend, np.array([2.0, 3.0])), [4, 6], backend
    )


@over([ad.Jax(), ad.FiniteDiff()])
def test_a_random_key_is_passed_on_as_it_is(backend):
    key = jax.random.key(0)
    result = ad.gradient(lambda x, key: x * jax.random.normal(key), backend, jnp.float32(1), key)
    assert float(result) == pytest.approx(float(jax.random.normal(key)), rel=1e-4)


@over(BACKENDS)
def test_numpy_in_gives_numpy_out_unless_a_transformation_needs_the_result(backend):
    def total(a):
        return ad.gradient(lambda x, a: a * (x**3).sum(), backend, np.array([1.0, 2.0]), a).sum()

    assert type(total(torch.tensor(2.0, requires_grad=True))) is np.float64
    assert float(jax.grad(total)(2.0)) == pytest.approx(15, rel=1e-3)
    assert torch.func.grad(total)(torch.tensor(2.0)).item() == pytest.approx(15, rel=1e-3)


def test_bfloat16_works_on_torch_and_is_refused_elsewhere():
    x = torch.ones(2, dtype=torch.bfloat16)
    result = ad.gradient(lambda x, w: (w * x).sum(), ad.Torch(), x, np.array([2.0, 3.0]))
    assert result.dtype == torch.bfloat16 and result.tolist() == [2, 3]
    with pytest.raises(ad.UnsupportedInputError, match="bfloat16"):
        ad.gradient(squares, ad.FiniteDiff(), x)


@over([*BACKENDS, ad.Autograd(mode="forward")])
def test_array_methods_keep_numpys_meaning(backend):
    x = np.array([1.3, 2.1])
    close(ad.gradient(lambda x: x.var(), backend, x), [-0.4, 0.4], backend)
    close(ad.gradient(lambda x: (x.repeat(2) * np.arange(4)).sum(), backend, x), [1, 5], backend)
    close(ad.gradient(lambda x: (x - x.astype(int)).sum(), backend, x), [1, 1], backend)
    close(ad.gradient(lambda x, t: (np.cos(t) * x).sum(), backend, x, np.zeros(2)), [1, 1], backend)


@over(EXACT)
def test_a_mask_is_never_ignored(backend):
    masked = np.ma.array([1.0, 2.0], mask=[False, True])
    for f, args in [(lambda x, m: (x * m).sum(), (masked,)), (lambda x: (x * masked).sum(), ())]:
        with pytest.raises(ad.UntraceableError):
            ad.gradient(f, backend, np.ones(2), *args)


def test_a_dict_subclass_keeps_its_type_and_keys():
    result = ad.gradient(lambda c: c["a"] ** 2, ad.Autograd(), collections.Counter(a=1.0, b=2.0))
    assert type(result) is collections.Counter and dict(result) == {"a": 2, "b": 0}


def scale_in_place(v, by):
    v *= by


def through_a_helper(x):
    y = x * 1
    scale_in_place(y, x)
    return y.sum()


def through_an_alias_of_a_scalar(x):
    total = first = x.sum()
    total *= x[0]
    return total + first


def by_a_swap(x):
    y = x * 1
    y[0], y[1] = y[1], y[0]
    return y[0] + 2 * y[1]


@over(EXACT)
@pytest.mark.parametrize(
    ("f", "expected"),
    [(through_a_helper, [2.6, 4.2]), (through_an_alias_of_a_scalar, [5.7, 2.3]), (by_a_swap, [2, 1])],
)
def test_writes_in_place_keep_numpys_meaning(backend, f, expected, prepared):
    close(call(prepared, ad.gradient, f, backend, np.array([1.3, 2.1])), expected)


@over(EXACT)
@pytest.mark.parametrize("product", [np.dot, np.vdot, np.inner])
def test_a_native_run_that_is_given_up_leaves_no_warning(backend, product):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        close(ad.gradient(lambda x: product(2 * x, x), backend, np.array([1.0, 2.0])), [4.0, 8.0])
    assert not caught
