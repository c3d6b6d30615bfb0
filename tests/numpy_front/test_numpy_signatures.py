"""A call with any arguments gives what the real function gives, or raises what it raises, or is refused."""

import contextlib
import dis
import functools
import importlib.util
import inspect
import pkgutil
import re
import warnings

import autograd
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg
from table_entries import ENTRIES
from table_examples import EXAMPLES, X, as_function

import anydiff as ad
from anydiff._numpy import signatures

RULES = [name for name, entry in ENTRIES.items() if entry.rule]
DIRECTION = np.cos(np.arange(1.0, 13.0))

# Values to try for an option, by its name, or else by the type of its default. Any string is also tried misspelt.
VALUES = {
    "assume_a": ["sym", "pos", "upper triangular"],
    "atol": [0.5],
    "axis": [0, -1, None, (0,)],
    "casting": ["no", "unsafe"],
    "cond": [0.5],
    "copy": [False, True, None],
    "correction": [1],
    "device": ["cpu"],
    "driver": ["ev"],
    "dtype": [complex, np.float32, int],
    "initial": [0.4],
    "keepdims": [True],
    "kind": ["stable"],
    "lapack_driver": ["gesvd", "gelsy", "gelss"],
    "mean": [0.25],
    "method": ["lower", "hazen", "bilinear"],
    "mode": ["same", "wrap", "r", "complete", "economic"],
    "n": [2],
    "norm": ["ortho"],
    "ord": [1, -np.inf],
    "order": ["F", "f"],
    "rcond": [0.5],
    "rtol": [0.5],
    "side": ["right"],
    "subset_by_value": [(0.0, 3.5)],
    "trans": [1, "C"],
    "UPLO": ["u"],
    "weights": [[1.0, 2, 3, 4, 5, 6]],
    "where": [np.array([True, False, True])],
    bool: [False, True],
    int: [0, 1, 2],
    type(None): [1],
}
# They let the function spoil its arguments, or choose what only a real array can be.
NOT_TRIED = ("overwrite", "lwork", "workers", "like", "subok", "permc_spec", "optimize", "out")


def outcome(f, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return f(*args)
        except Exception as error:
            return error


def flat(arrays):
    parts = [part for a in arrays if a.dtype != object for part in (a.real, a.imag)]
    return np.concatenate([np.zeros(0), *map(np.ravel, parts)], dtype=float)


def compare(f, may_refuse=True):
    """`f` gives a list of arrays."""
    seen = []

    def vector(x):
        arrays = f(x)
        seen.append([(a.shape, a.dtype) for a in arrays])
        return flat(arrays) + 0 * x[0]

    expected = outcome(vector, X.copy())
    got = outcome(autograd.make_jvp(ad.from_numpy(vector))(X.copy()), DIRECTION)
    if may_refuse and isinstance(got, ad.UntraceableError):
        return
    if isinstance(expected, Exception) or isinstance(got, Exception):
        assert type(got) is type(expected), (got, expected)
    else:
        assert seen[1] == seen[0]
        is_rough = any(dtype in (np.float32, np.complex64) for _, dtype in seen[0])
        np.testing.assert_allclose(got[0], expected, *((1e-5, 1e-6) if is_rough else (1e-10, 1e-12)))
        if not is_rough and np.isfinite(expected).all():
            after, before = (outcome(vector, X + step * DIRECTION) for step in (1e-6, -1e-6))
            np.testing.assert_allclose(got[1], (after - before) / 2e-6, rtol=1e-5, atol=1e-6)


def variants(function):
    """Ways to change a call of `function`, by what they do."""
    yield "an unknown keyword", lambda args, kwargs: (args, {**kwargs, "dof": 1})
    try:
        signature = inspect.signature(function)
    except ValueError:
        return

    def by_position(args, kwargs):
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def by_name(args, kwargs):
        parameters = signature.parameters.values()
        count = sum(p.kind is p.POSITIONAL_ONLY for p in parameters)
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            return args, kwargs
        return args[:count], {**dict(list(zip(signature.parameters, args, strict=False))[count:]), **kwargs}

    def setting(name, value, args, kwargs):
        args, kwargs = by_name(args, kwargs)
        return args, {**kwargs, name: value}

    yield "all by position", by_position
    yield "all by name", by_name
    for name, parameter in signature.parameters.items():
        if parameter.default is parameter.empty or name.startswith(NOT_TRIED):
            continue
        if name == "where" and isinstance(
            function, np.ufunc
        ):  # With no `out`, the other entries are garbage.
            continue
        values = VALUES.get(name, VALUES.get(type(parameter.default), []))
        is_text = isinstance(parameter.default, str) or any(isinstance(value, str) for value in values)
        for value in [*values, *["?"] * is_text]:
            change = functools.partial(setting, name, value)
            yield f"{name}={value!r}", change
            yield f"{name}={value!r} by position", lambda *call, change=change: by_position(*change(*call))


def check_variants(name, function, text):
    failures = []
    for label, change in variants(function):

        def changed(*args, change=change, **kwargs):
            args, kwargs = change(args, kwargs)
            return function(*args, **kwargs)

        changed.__name__ = name
        try:
            compare(as_function(text, f=changed), may_refuse="=" in label)
        except AssertionError as error:
            failures.append(f"{label}: {str(error).strip():.300}")
    assert not failures, "\n".join(failures)


# The elementwise ufuncs share one rule.
SAMPLES = ("numpy.add", "numpy.sin", "numpy.divmod", "numpy.less", "scipy.special.erf")


def is_tried(name):
    function = pkgutil.resolve_name(name)
    return name in SAMPLES or not (isinstance(function, np.ufunc) and function.signature is None)


TRIED = [name for name in RULES if is_tried(name)]


@pytest.mark.parametrize("name", TRIED)
def test_a_function_takes_each_of_its_options_as_the_real_one_does(name):
    check_variants(name, pkgutil.resolve_name(name), EXAMPLES[name][0])


@pytest.mark.parametrize("method", ["reduce", "accumulate", "reduceat", "outer"])
@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.fmax], ids=lambda ufunc: ufunc.__name__)
def test_a_ufuncs_method_does_likewise(ufunc, method):
    text = {"reduceat": "f(r, [1, 0])", "outer": "f(r, v)"}.get(method, "f(r)")
    check_variants(method, getattr(ufunc, method), text)


METHODS = {
    """all any argmax argmin argsort conj copy cumprod cumsum diagonal flatten max mean min nonzero prod ravel
    round squeeze std sum tolist trace transpose var""": "f(r)",
    "argpartition repeat take": "f(r, 1)",
    "astype": "f(r, float)",
    "clip": "f(r, 0.3, t)",
    "compress": "f(r, [True, False])",
    "dot": "f(r, v)",
    "fill": "written(f, r, t)",
    "partition": "written(f, r, 1)",
    "put": "written(f, r, 1, t)",
    "reshape": "f(r, 3, 2)",
    "searchsorted": "f(np.sort(u), t)",
    "sort": "written(f, r)",
    "swapaxes": "f(r, 0, 1)",
}


@pytest.mark.parametrize(
    ("name", "text"), [(n, text) for names, text in METHODS.items() for n in names.split()]
)
def test_an_arrays_method_does_likewise(name, text):
    def method(self, *args, **kwargs):
        return getattr(self, name)(*args, **kwargs)

    # The methods `all` and `any` take a dtype that their signatures leave out.
    with contextlib.suppress(ValueError):
        method.__signature__ = inspect.signature(getattr(np.ndarray, name))
    if name in ("all", "any"):
        method.__signature__ = inspect.signature(
            lambda self, /, axis=None, *, keepdims=False, where=True: None
        )
    # NumPy 2.6 lists the `descending` of its partitions as positional, but takes it only by name.
    if "descending" in (parameters := dict(inspect.signature(method).parameters)):
        parameters["descending"] = parameters["descending"].replace(kind=inspect.Parameter.KEYWORD_ONLY)
        method.__signature__ = inspect.Signature(parameters.values())
    check_variants(name, method, text)


def parameters_of(function):
    return inspect.signature(function).parameters


OTHER_VERSIONS = {"newshape", "descending", "sorted", "assume_a", "lower"}
"""Options that only some of the supported versions have."""


@pytest.mark.parametrize("name", TRIED)
def test_a_rule_reads_each_option_that_it_takes_and_has_the_real_default(name):
    rule, function = inspect.unwrap(ENTRIES[name].rule), pkgutil.resolve_name(name)
    code = getattr(rule, "func", rule).__code__
    loaded = {i.argval for i in dis.get_instructions(code) if "LOAD" in i.opname}
    read = {*code.co_cellvars, *(n for item in loaded for n in (item if isinstance(item, tuple) else [item]))}
    own = parameters_of(rule)
    assert own.keys() - read - signatures.HARMLESS - {"out", "self"} == set()
    if signatures.is_written_in_python(function):
        real = parameters_of(function)
        for p in own.values():
            if p.default is not p.empty and p.name in real:
                assert real[p.name].default in (p.default, signatures.NO_VALUE, p.empty)
            elif p.default is not p.empty:
                assert p.name in OTHER_VERSIONS or any(q.kind is q.VAR_KEYWORD for q in real.values())


OUT = [
    name
    for name in TRIED
    if not isinstance(found := outcome(parameters_of, pkgutil.resolve_name(name)), Exception)
    and "out" in found
]


@pytest.mark.parametrize("name", [name for name in OUT if not re.search("divmod|hfft|fft[2n]", name)])
@pytest.mark.parametrize("how", ["by name", "by position"])
def test_a_result_goes_to_out(name, how):
    """NumPy itself mishandles it in the transforms that are left out."""
    function = pkgutil.resolve_name(name)

    def into(*args, **kwargs):
        out = np.zeros_like(np.asarray(function(*args, **kwargs)), order="C")
        bound = inspect.signature(function).bind(*args, out=out, **kwargs)
        if how == "by name":
            function(*args, out=out, **kwargs)
        else:
            bound.apply_defaults()
            function(*bound.args, **bound.kwargs)
        return out

    compare(as_function(EXAMPLES[name][0], f=into), may_refuse=False)


def shows_a_write(make, a):
    """`a` after a write to what `make` makes of it, which changes it only if that is a view."""
    make(a)[(0,) * make(a).ndim] = 7.0
    return a


SOURCES = ["r * 1", "(r * 1).T", "(c * 1)[:, ::2]", "(c * 1).transpose(1, 0, 2)", "(r * 1)[:1]", "v * 1"]
MAKERS = [
    "np.asfortranarray",
    "np.ascontiguousarray",
    "lambda a: np.asarray(a, order='F')",
    "lambda a: np.array(a, order='C', copy=None)",
    "lambda a: np.array(a, order='F', copy=False)",
    "lambda a: a.astype(float, order='F', copy=False)",
    "lambda a: np.reshape(a, -1, copy=False)",
    "lambda a: np.require(a, requirements='F')",
]
COPIES = [
    "np.asfortranarray({})",
    "np.array({})",
    "np.copy({}, 'A')",
    "({}).copy('f')",
    "({}).copy()",
    "({}).astype(complex)",
    "np.full_like({}, t)",
    "np.zeros_like({})",
    "np.add({}, 1, order='F')",
    "np.full((2, 2), ({}).sum(), order='F')",
]


@pytest.mark.parametrize("source", SOURCES)
def test_a_write_reaches_an_array_only_through_what_is_a_view_in_numpy(source):
    for maker in MAKERS:
        compare(
            as_function(f"shows_a_write({maker}, {source})", shows_a_write=shows_a_write),
            "require" in maker or "copy=False" in maker,
        )
    for copy in COPIES:
        for maker in ("np.ravel", "np.asfortranarray"):
            text = f"shows_a_write({maker}, {copy.format(source)})"
            compare(as_function(text, shows_a_write=shows_a_write), may_refuse=False)


STACK = "np.stack([s, s.T + m, 2 * s - m])"


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"sl.{name}({STACK})"
            for name in [
                "inv",
                "det",
                "cholesky",
                "eigh",
                "eigvalsh",
                "eig",
                "eigvals",
                "svd",
                "svdvals",
                "qr",
                "pinv",
            ]
        ),
        *(f"sl.{name}({STACK})" for name in ["expm", "lu_factor", "norm", "block_diag"]),
        *(
            f"sl.{name}({STACK}, {b})"
            for name in ("solve", "solve_triangular", "lstsq")
            for b in ("v", "m", f"{STACK}[..., :1]")
        ),
        *(f"sl.solve_banded((1, 1), {STACK}, {b})" for b in ("v", "m", f"{STACK}[..., :1]")),
        *(f"sl.{name}_solve(sl.{name}_factor({STACK}), {b})" for name in ("cho", "lu") for b in ("v", "m")),
        f"sl.solve_sylvester({STACK}, s, m), sl.solve_continuous_lyapunov(s, {STACK})",
        f"sl.solve_discrete_lyapunov({STACK} / 9, m), sl.eigvalsh({STACK}, s), sl.eigvals(m, {STACK})",
        "sl.toeplitz(r, r), sl.circulant(r)",
        "sl.eig(s, m + np.eye(3)), sl.eig(s, b=np.diag(v), right=False), sl.eigvals(m - m.T, s)",
        "sl.lstsq(r.T, v, lapack_driver='gelsy'), sl.lstsq(r.T, m), sl.lstsq(r, r[:, 0])",
        "sl.solve(holed(s), v)",
        "sl.solve(s - 3 * np.eye(3), v, assume_a='pos')",
        "np.asarray_chkfinite(holed(v))",
        "np.linalg.pinv(np.stack([s, m]), rtol=[0.5, 0.01]), np.linalg.lstsq(s, v, rcond=0.5)",
        "np.fft.irfftn(r, (-1,), (1,)), np.nanmax(holed(r), 1, initial=0.5), np.hypot.reduce(r, 1, where=K > 0)",
        "np.nanargmax(holed(r)[:1], 0)",
        "np.var(v, ddof=1, correction=1)",
    ],
)
def test_batches_and_pairs_of_options_are_taken_as_the_real_functions_take_them(text):
    compare(as_function(text, sl=scipy.linalg), may_refuse=False)


def test_the_phase_of_a_complex_generalised_eigenvector_is_refused():
    with pytest.raises(ad.UntraceableError, match="complex eigenvector"):
        ad.jacobian(as_function("sl.eig(m - m.T, s)[1].real", sl=scipy.linalg), "autograd", X)


BACKENDS = [name for name in ("jax", "torch", "autograd") if importlib.util.find_spec(name)]
STIFFNESS = np.array([[2.0, -1], [-1, 2]])
BANDS = np.cos(np.arange(36.0)).reshape(3, 3, 4) + np.array([[0], [4], [0]])
FACTOR = scipy.sparse.linalg.splu(scipy.sparse.csc_array([[2, 1j], [0.5, 3]]))


def written_in_fortran_order(x):
    """That is a copy of a matrix in C's order, and the same array for its transpose."""
    y = np.outer(x, x + 1)
    np.asfortranarray(y)[0, 0] = 7.0
    np.asfortranarray(y.T)[0, 1] = x[0] ** 3
    return y


def percentile_into(x):
    out = np.zeros(2)
    np.percentile(np.outer(x, x + 1), 30, 0, out)
    return out


def sorted_downwards(x):
    return ad.namespace(x).sort(x**2, descending=True)


CALLS = {
    "a generalised eigenvalue": lambda m: max(scipy.linalg.eigvals(STIFFNESS, np.diag(m)).real),
    "as many banded systems as bands": lambda x: scipy.linalg.solve_banded(
        (1, 1), BANDS + x[0], x[1] * np.arange(12.0).reshape(3, 4, 1)
    ),
    "a write in Fortran's order": written_in_fortran_order,
    "out by position": percentile_into,
    "a descending sort": sorted_downwards,
    "complex sparse factors": lambda x: sum(FACTOR.solve(x**2 + 1j * x, trans).imag for trans in "NTH"),
}


def differentiate(f, backend, x, prepared):
    if prepared:
        return ad.prepare(ad.value_and_jacobian, f, backend, x[::-1] + 1)(x)
    return ad.value_and_jacobian(f, backend, x)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CALLS)
def test_no_backend_drops_or_misreads_an_argument(name, backend, prepared):
    f, x = CALLS[name], np.array([1.0, 3.0])
    is_uncompiled = backend == "jax" and prepared and "eigenvalue" in name  # As the manual says of `eigvals`.
    with pytest.warns(ad.PerformanceWarning) if is_uncompiled else contextlib.nullcontext():
        y, jacobian = differentiate(f, backend, x, prepared)
    np.testing.assert_allclose(y, f(x), rtol=1e-12)
    differences = [(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(jacobian, np.stack(differences, -1), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "f", [lambda x: np.var(x, dof=1), lambda x: np.fft.fftn(x, axis=0)], ids=["var", "fftn"]
)
def test_no_backend_swallows_an_unknown_keyword(f, backend, prepared):
    with pytest.raises(TypeError, match="unexpected keyword") as caught:
        differentiate(f, backend, np.array([1.0, 3.0]), prepared)
    assert caught.type is TypeError
