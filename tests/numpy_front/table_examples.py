"""At least one call of every function in the table, as an expression in `f` and these arrays.

v, w: vectors of 3; u: of 6; t: a scalar; m: 3 by 3; r: 2 by 3; c: 2 by 3 by 2; z: a complex vector of 3;
s: positive definite, but with triangles that differ. All entries of the real ones lie between 0 and 1, bar s.
"""

import pkgutil
import re

import numpy as np
from scipy import stats  # noqa: F401

X = np.array([0.31, 0.72, 0.18, 0.55, 0.87, 0.43, 0.64, 0.26, 0.93, 0.12, 0.49, 0.78])
K = np.array([0.5, -1.5, 2.0])
IDX = np.array([2, 0, 2])

ARRAYS = {
    "v": "x[:3]",
    "w": "x[3:6]",
    "u": "x[:6]",
    "t": "x[6]",
    "m": "x[:9].reshape(3, 3)",
    "r": "x[6:].reshape(2, 3)",
    "c": "x.reshape(2, 3, 2)",
    "z": "(x[:3] + 1j * x[3:6])",
    "s": "(x[:9].reshape(3, 3) + np.diag([2.0, 3.0, 5.0]))",
}


def written(f, a, *args, **kwargs):
    """The array that `f` writes to."""
    a = a.copy()
    f(a, *args, **kwargs)
    return a


def holed(a):
    return np.where(np.arange(a.size).reshape(a.shape) == 1, np.nan, a)


_EXAMPLES = {
    "numpy": {
        """acos asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 negative positive sin sinh sqrt
        square tan tanh deg2rad radians rad2deg degrees exp2 reciprocal i0""": "f(v)",
        "abs ceil floor trunc rint sign fabs cbrt signbit modf frexp": "f(5 * v - 2)",
        "abs sign conj real imag angle iscomplex isreal iscomplexobj isrealobj exp sqrt log var std": "f(z)",
        "acosh": "f(v + 1)",
        "isfinite isinf isnan": "f(holed(v))",
        "sinc": "f(v - 0.3)",
        """add subtract multiply divide atan2 hypot logaddexp logaddexp2 maximum minimum power float_power
        equal not_equal greater greater_equal less less_equal""": "f(v, r)",
        "remainder fmod floor_divide divmod copysign heaviside": "f(5 * v - 2, w - 0.61)",
        "fmax fmin": "f(holed(v), w)",
        "power": "f(v, [0, 1, 2.5]), f(2, v), f(v, -2), f(v, 0.5), f(v, 0)",
        "ldexp": "f(v, IDX)",
        "nextafter": "f(v, w), f(v, w) > v",
        "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor": "f(v > 0.3, w > 0.5)",
        "logical_not bitwise_invert": "f(v > 0.3)",
        "bitwise_left_shift bitwise_right_shift": "f((v * 10).astype(int), 1)",
        """array asarray asanyarray asarray_chkfinite
        ascontiguousarray asfortranarray copy""": "f([v, [t, 1, 2.0]])",
        "from_dlpack": "f(v)",
        "astype": "f(v, complex)",
        "full": "f((2, 3), v)",
        "full_like": "f(v, t)",
        "zeros_like ones_like shape ndim size isscalar iterable": "f(r)",
        "triu_indices_from tril_indices_from diag_indices_from": "f(m)",
        "empty_like broadcast": "f(r).shape",
        "result_type common_type": "np.dtype(f(v, z)).itemsize",
        "can_cast": "f(v, np.float32)",
        "arange": "f(t, 3, v[1])",
        "linspace logspace geomspace": "f(t, 2, 4), f(v, w, 3, endpoint=False, axis=1)",
        "reshape": "f(r, (3, -1)), f(r, (3, 2), order='F')",
        "ravel": "f(r), f(r, 'F')",
        "transpose": "f(c), f(c, (0, -1, 1))",
        "swapaxes moveaxis rollaxis": "f(c, 1, 0)",
        "squeeze": "f(r[:1, None]), f(r[:1, None], 1)",
        "expand_dims": "f(r, (0, -1))",
        "broadcast_to": "f(v, (2, 3))",
        "broadcast_arrays meshgrid": "f(v, K[:1])",
        "concatenate stack": "f([v, K]), f((r, r), axis=-1)",
        "hstack vstack dstack column_stack block": "f([v, K])",
        "block": "f([[m, K[:, None]], [v, t]])",
        "append": "f(r, t), f(r, [K], axis=0)",
        "insert": "f(v, 1, t), f(K, [0, 2], w[:2])",
        "delete repeat take": "f(u, 2), f(r, 1, axis=1)",
        "take": "f(r, [7, -1], mode='wrap'), f(K, np.argmax(v))",
        "roll": "f(r, 1), f(r, (1, -1), (0, 1))",
        "tile resize": "f(v, (2, 2))",
        "diag": "f(v, 1), f(r)",
        "diagflat diagonal trace tril triu rot90": "f(r), f(m, -1)",
        "lib.stride_tricks.sliding_window_view": "f(u, 3)",
        "lib.stride_tricks.as_strided": "f(u, (2, 3), (16, 8)), f(m.T, (3,), (sum(m.strides),))",
        "may_share_memory shares_memory": "v * f(u, v), v * f(v, w), v * f(v, K)",
        "matrix asmatrix": "f(m) * f(v).T, f(r).sum(1).A1, f(s).I[0]",
        "flip fliplr flipud matrix_transpose unstack": "f(r)",
        "atleast_1d atleast_2d atleast_3d": "f(t), f(v)",
        "split array_split vsplit": "f(r, 2)",
        "hsplit dsplit": "f(c, [1])",
        "pad": """f(v, 1), f(r, 1, 'edge'), f(v, (2, 1), 'reflect'), f(v, 1, 'wrap'),
        f(v, 1, constant_values=2)""",
        "put": "written(f, u, [0, 4], w[:2])",
        "putmask place": "written(f, u, u > 0.5, w)",
        "copyto": "written(f, K, v, where=w > 0.5)",
        "fill_diagonal": "written(f, m, w)",
        "put_along_axis": "written(f, r, np.array([[1], [0]]), t, 1)",
        "take_along_axis": "f(r, np.argsort(r, 1), 1)",
        "where": "f(v > 0.3, w, 2)",
        "choose": "f(IDX, [v, 1.0, w])",
        "select": "f([v > 0.5, v > 0.2], [v, w], t)",
        "piecewise": "f(v, [v > 0.5], [np.sin, 2.0])",
        "compress extract": "f(v > 0.3, w)",
        "bincount": "f(IDX, v, 4)",
        "sum prod max amax min amin mean var std ptp median": "f(r), f(c, axis=(0, -1), keepdims=True)",
        "sum prod max": "f(r, 0, where=K > 0, initial=0.4)",
        "mean var": "f(r, 1, where=K > 0)",
        "var std": "f(r, axis=1, ddof=1)",
        "all any count_nonzero": "f(r > 0.3), f(r > 0.3, 0)",
        "cumsum cumprod sort argsort argmax argmin": "f(r), f(r, 0)",
        "cumulative_sum cumulative_prod": "f(r, axis=1, include_initial=True)",
        """nansum nanprod nancumsum nancumprod nanargmax nanargmin nanmean nanvar nanstd nanmax nanmin""": (
            "f(holed(r), 1)"
        ),
        "nan_to_num": "f(holed(v), nan=2.0)",
        "average": "f(r), f(r, 1, w, True), f(c, (1, 0), r.T)",
        "quantile percentile": "f(u, [0.3, 1]), f(r, 0.4, 1, keepdims=True), f(u, 0.5, method='lower')",
        "cov corrcoef": "f(r), f(v, w)",
        "partition argpartition": "f(u, 2)",
        "unique": "f(v[IDX], return_inverse=True)",
        "unique_values unique_all unique_counts unique_inverse": "f(v[IDX])",
        "searchsorted": "f(np.sort(u), t)",
        "digitize isin": "f(v, [0.2, 0.5])",
        "argwhere flatnonzero nonzero": "f(r > 0.5)",
        "lexsort": "f(r)",
        "spacing": "f(v)",
        "array_equal array_equiv allclose isclose": "f(v, w), f(v, v)",
        "matmul dot inner": "f(v, K), f(r, m), f(r, v)",
        "dot": "f(r, c), f(t, v)",
        "vdot vecdot": "f(z, v * z)",
        "matvec": "f(r, v)",
        "vecmat": "f(z, m)",
        "outer kron": "f(r, v)",
        "tensordot": "f(c, r, ([0, 1], [0, 1]))",
        "einsum": """f('ij,kj', m, r), f('ii->i', m), f('...j,j->...', r, K), f('i,ij,j', v, m, w), f(r, [0,
            1], [1]), f('bi,bij->jb', r[:1], c)""",
        "cross": "f(v, r), f(r.T, K, axis=0)",
        "clip": "f(u, 0.3, t), f(v, None, 0.5)",
        "round around": "f(v * 1.01, 1)",
        "diff": "f(u, 2), f(r, axis=0, prepend=t)",
        "ediff1d": "f(r, to_end=t)",
        "gradient": "f(u, t), f(r, axis=1, edge_order=2), f(v, w - X[3:6] + [0, 1, 2], edge_order=2), f(r)",
        "trapezoid": "f(r, w), f(v, dx=t)",
        "unwrap": "f(9 * u), f(9 * r, axis=0, period=2.5), f(9 * u, 4.0, period=3 + u[0])",
        "real_if_close": "f(v + 0j)",
        "interp": "f(u, [0.2, 0.5, 0.8], w), f([0.4, 2], np.sort(v), K), f(3 * t, v, w, period=1)",
        "convolve correlate": """f(u, z), f(v[:2], u, 'same'), f(u, K, 'valid'), f(np.tile(u, 4),
        np.arange(18.0), 'full')""",
        "polyval": "f(v, r), f([1, 2], t)",
        "polyadd polysub polymul": "f(u, v)",
        "polyder polyint vander": "f(v)",
        "poly1d.__init__": "np.poly1d(v - 0.31)(w), np.poly1d(v, True).deriv()(t)",
        "roots": "f(v), f(v - 0.5)",
        "polyfit": "f(u, u**3, 2)",
        "apply_along_axis": "f(lambda row: np.array([row[0], row @ row]), 1, r)",
        "apply_over_axes": "f(np.sum, c, [0, 2])",
    },
    "numpy.fft scipy.fft": {
        "fft ifft irfft hfft": "f(z), f(r, 4, 0, 'ortho')",
        "rfft ihfft": "f(v), f(r, 4, 0, 'forward')",
        "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn": "f(c), f(r, (2, 4), (1, 0))",
    },
    "numpy.fft": {"fftshift ifftshift": "f(r)"},
    "numpy.linalg": {
        "solve": "f(s, v), f(s, r.T), f(np.stack([s, m]), K)",
        "inv det slogdet cholesky eigvalsh eigvals eig cond": "f(s)",
        "det": "f(m[:2, :2]), f(np.kron(m[:2, :2], r[:, :2]))",
        "eigh": "f(s), f(s, 'U')",
        "eig": "f(m - m.T + np.diag(v))",
        "cholesky": "f(s, upper=True)",
        "svd": "f(r, full_matrices=False), f(r, compute_uv=False), f(m)",
        "qr": "f(r), f(r.T), f(m, 'r')",
        "pinv svdvals matrix_rank matrix_transpose diagonal trace matrix_norm vector_norm": "f(r)",
        "lstsq": "f(r.T, v), f(r, r)",
        "norm": """f(z),
        [f(v, p) for p in (0, 1, 3, np.inf)], [f(r, p) for p in (1, -2, 'nuc', np.inf)], f(r, axis=1)""",
        "matrix_power": "f(s, 3), f(s, -1)",
        "multi_dot": "f([r, m, v])",
        "cross matmul outer vecdot": "f(v, w)",
        "tensordot": "f(m, s)",
        "tensorinv": "f(s, 1)",
        "tensorsolve": "f(s, v)",
    },
    "numpy.polynomial.polynomial": {
        "polyval": "f(v, w)",
        "polyval2d": "f(v, w, r)",
        "polyvander": "f(v, 2)",
        "polyder": "f(v)",
    },
    "numpy.polynomial.chebyshev": {"chebval": "f(v, w)", "chebvander": "f(v, 2)"},
    "numpy.polynomial.legendre": {"legval": "f(v, w)", "legvander": "f(v, 2)"},
    "numpy.polynomial.hermite": {"hermval": "f(v, w)"},
    "scipy.special": {
        """dawsn digamma ellipe ellipk erf erfc erfcinv erfcx erfi erfinv exp1 expi expit gammaln log_ndtr
        ndtr ndtri entr exp10 exp2 expm1 k0 k1 y0 y1 log1p log_expit loggamma logit softplus factorial""": "f(v)",
        "cbrt gamma gammasgn rgamma i0 i1 i0e i1e j0 j1": "f(5 * v - 2)",
        "cosm1 k0e k1e": "f(v)",
        "ndtri_exp": "f(-v)",
        "inv_boxcox inv_boxcox1p powm1": "f(v, w)",
        "exprel": "f(v - 0.3)",
        "beta betaln binom boxcox boxcox1p huber pseudo_huber kl_div poch rel_entr xlog1py xlogy": "f(v, w)",
        "iv ive jv kv kve yv pdtr pdtrc": "f(1.5, v)",
        "gammainc gammaincc gammaincinv gammainccinv chdtr chdtrc chdtri stdtr stdtrit": "f(w, v)",
        "betainc betaincc betaincinv betainccinv fdtr fdtrc fdtri gdtr gdtrc": "f(t, 4 * w, v)",
        "wofz lambertw loggamma digamma gamma": "f(z)",
        "polygamma": "f(1, v)",
        "multigammaln": "f(v + 2, 3)",
        "hyp1f1": "f(2.0, 3.5, v)",
        "hyp2f1": "f(1.0, 2.0, 3.5, v)",
        "logsumexp softmax log_softmax": "f(r), f(800 * r, axis=1)",
        "logsumexp": "f(r, 1, K, True, True)",
    },
    "scipy.linalg": {
        "block_diag": "f(r, [[1.0]], v)",
        "circulant": "f(v)",
        "hankel toeplitz": "f(v), f(v, r=w)",
        "solve": """f(s, v), f(s, v, assume_a='pos'), f(s, v, lower=True, assume_a='sym'),
        f(s, v, transposed=True)""",
        "solve_triangular": "f(s, v), f(s, r.T, 'T', lower=True, unit_diagonal=True)",
        "solve_banded": "f((1, 1), m + [[0], [3], [0]], v)",
        "cholesky eigh eigvalsh": "f(s), f(s, lower=True)",
        "eigh": "f(m, s, subset_by_index=[0, 1])",
        "cho_factor": "np.triu(f(s)[0])",
        "cho_solve lu_solve": "f((s, True if 'cho' in f.__name__ else np.array([2, 1, 2], np.int32)), v)",
        "lu_factor det inv svdvals svd pinv norm qr": "f(m)",
        "eig eigvals": "f(s)",
        "lstsq": "f(r.T, v)",
        "expm": "f(m), f(-9 * m)[0]",
        "solve_sylvester": "f(s, r[:, :2], r.T)",
        "solve_continuous_lyapunov solve_discrete_lyapunov": "f(s, m)",
    },
    "scipy.stats": {
        " ".join(f"rv_continuous.{name}" for name in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf")): (
            """f(stats.norm, K, t, w), np.exp(f(stats.uniform, K, v, 1)),
            np.exp(f(stats.gamma, K, 2.5, scale=t))"""
        ),
        "rv_continuous.ppf rv_continuous.isf": "f(stats.gamma, v, w, t), f(stats.uniform, [0, 0.3, 1], v, t)",
        " ".join(
            f"rv_discrete.{name}" for name in ("pmf", "logpmf", "cdf", "logcdf", "sf", "logsf")
        ): "np.exp(f(stats.poisson, [-1, 0, 2.5, 3], t))",
        "multivariate_normal": "f(v, s).logpdf(r)",
        "multivariate_normal.logpdf multivariate_normal.pdf": """f(r, v, s), f(K, cov=t), f(K, w, t),
        f([v * t, v], cov=np.outer(v, v), allow_singular=True)""",
    },
    "scipy.spatial.distance": {
        "cdist": "f(r, m), f(r, r), f(r, [K], 'cityblock')",
        "pdist": "f(m), f(m, 'sqeuclidean'), f(m, 'chebyshev')",
        "squareform": "f(v), f(m, checks=False)",
    },
    "numpy.polynomial.polyutils": {"trimseq": "f(v), np.polynomial.Polynomial(v - 0.18).deriv()(w)"},
    "scipy.optimize": {"rosen rosen_der rosen_hess": "f(v)", "rosen_hess_prod": "f(v, w)"},
    "scipy.integrate": {
        "cumulative_trapezoid simpson trapezoid": "f(u, dx=0.5), f(v, np.cumsum(w))",
        "romb": "f(u[:5])",
        "fixed_quad": "f(lambda y: np.exp(y * t), 0, 2)[0]",
    },
    "math cmath": {
        """acos asin asinh atan atanh cos cosh exp isfinite isinf
        isnan log log10 sin sinh sqrt tan tanh""": "f(t)",
        "acosh": "f(t + 1)",
        "log": "f(t, 3)",
    },
    "math": {
        "cbrt degrees exp2 expm1 fabs log1p log2 radians erf erfc gamma lgamma ceil floor trunc": "f(t)",
        "atan2 copysign fmod pow hypot isclose": "f(t, v[0])",
        "hypot": "f(*v)",
        "dist": "f(v, w)",
        "ldexp": "f(t, 2)",
    },
    "cmath": {"phase": "f(z[0])", "rect": "f(t, v[0])"},
}

EXAMPLES: dict[str, list[str]] = {}
for modules, groups in _EXAMPLES.items():
    for module in modules.split():
        for names, expression in groups.items():
            for name in names.split():
                EXAMPLES.setdefault(f"{module}.{name}", []).append(expression)


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [np.asarray(value)]


def as_function(text, **names):
    """An expression as a function of `X` that gives a list of arrays."""
    text = re.sub(r"(?<![\w.'])[a-z](?![\w='])", lambda found: ARRAYS.get(found[0], found[0]), text)
    return eval(f"lambda x: leaves([{text}])", {**globals(), **names})


def example(name, f=None):
    text = ", ".join(f"({expression})" for expression in EXAMPLES[name])
    return as_function(text, f=f or pkgutil.resolve_name(name))
