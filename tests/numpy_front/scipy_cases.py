"""Functions of twelve numbers that go through SciPy's sparse matrices, splines and filters."""

import numpy as np
from scipy import interpolate, ndimage, signal, sparse, spatial
from scipy import linalg as dense_linalg
from scipy.sparse import linalg

X = np.array([0.31, 0.72, 0.18, 0.55, 0.87, 0.43, 0.64, 0.26, 0.93, 0.12, 0.49, 0.78])
V = np.array([0.5, -1.5, 2.0, 1.0])
ROWS, COLUMNS = np.int32([[0, 1, 2, 3, 0, 1, 3, 2, 0, 3, 1, 2], [0, 1, 2, 3, 1, 0, 2, 3, 0, 0, 3, 2]])
CONSTANT = sparse.csr_array(np.array([[4.0, 1, 0, 0], [0, 5, 0, 2], [1, 0, 6, 0], [0, 0, 1, 7]]))


def joined(*parts):
    dense = [part.toarray() if sparse.issparse(part) else part for part in parts]
    return np.concatenate([np.ravel(np.asarray(part)) for part in dense])


def coo(x, cls=sparse.coo_array):
    """It has duplicates."""
    return cls((x**2, (ROWS, COLUMNS)), shape=(4, 4))


def regular(x):
    return (coo(x) + CONSTANT).tocsc()


def definite(x):
    return (regular(x).T @ regular(x)).tocsr()


def conversions(x):
    formats = ("coo", "csr", "csc", "lil", "dok", "dia", "bsr")
    matrices = [coo(x).asformat(format) for format in formats]
    assert [a.format for a in matrices] == list(formats)
    return joined(*matrices, *[a.T.tocsr() @ V for a in matrices], coo(x).data, coo(x).tocsc().data)


def constructors(x):
    formats = ("coo", "csr", "csc", "lil", "dok", "dia", "bsr")
    return joined(
        *[getattr(sparse, f"{format}_{kind}")(coo(x)) for format in formats for kind in ("array", "matrix")],
        coo(x, sparse.csr_matrix),
        sparse.csc_array((x[:3], [0, 2, 1], [0, 2, 3]), shape=(3, 2)),
        sparse.csr_array(x.reshape(3, 4)),
        sparse.dia_array((x.reshape(3, 4), [-1, 0, 2]), shape=(4, 4)),
        sparse.diags(x),
        sparse.diags([x[:3], 2.0, x[3:6]], [-1, 0, 1], shape=(4, 4), format="csr"),
        sparse.diags([x[0], -2 * x[1]], [0, 1], shape=(3, 3)),
        sparse.diags_array(x[:3], offsets=1),
        sparse.spdiags(x.reshape(3, 4), [-1, 0, 1], 4, 4),
    )


def blocks(x):
    a = coo(x)
    return joined(
        sparse.bmat([[a, None], [CONSTANT, -a.T]], format="csr"),
        sparse.block_array([[a, x[:4, None]]]),
        sparse.hstack([a, CONSTANT]),
        sparse.vstack([a.tocsr(), a.tocsr()[:2]]),
        sparse.block_diag([a, x[:4].reshape(2, 2)]),
        sparse.kron(a, sparse.eye(2)),
        sparse.kron(x[:2, None], a, format="csc"),
        sparse.kronsum(a, CONSTANT),
        sparse.tril(a, -1),
        sparse.triu(a, format="csr"),
    )


def indexing(x):
    a, free = coo(x).tocsr(), np.array([3, 0, 2])
    m = sparse.csc_matrix(a)
    parts = a[free, :][:, free], a[1:, ::2], a[0, 0], a[[0, 1], [1, 3]], a[1], a[np.ix_(free, free)], a[V > 0]
    return joined(*parts, m[:, 0], m[[0, 1], [1, 3]], a.diagonal(1), a.trace(), a.reshape(2, 8))


def arithmetic(x):
    a, b = coo(x).tocsr(), sparse.diags_array(x[:4])
    sums = a + b, a - CONSTANT, a + np.eye(4), x[:4] - a, sum([a, b, a]), -a, abs(a - CONSTANT)
    scaled = x[0] * CONSTANT, a * 2, a / x[1], a * x[:4], a * b, a.multiply(x[:4, None]), a**2, a.sqrt()
    products = a @ b, CONSTANT @ a, a @ x[:4], V @ a, a @ x.reshape(4, 3), a.dot(V)
    return joined(*sums, *scaled, *products, a.sum(), a.sum(0), a.mean(axis=1), linalg.norm(a))


def older_interface(x):
    a, h = coo(x, sparse.csr_matrix), sparse.csr_matrix(CONSTANT)
    sums, full = a.sum(axis=1), a.todense()
    assert isinstance(sums, np.matrix) and sums.shape == (4, 1)
    smoothed = np.asarray(h * x[:4][np.newaxis].T / h.sum(1))[:, 0]
    return joined(a * a, a * V, a**2, sums.A1, full * sums, (full @ V).T, full[:, 1], a + np.eye(4), smoothed)


def filled(x, cls):
    a = cls((4, 4))
    a[0, 0] = 2.0
    for i in range(3):
        a[i, i] += x[i]
        a[i, i + 1] -= x[i] * x[i + 1]
    a[np.ix_([1, 3], [1, 3])] += x[4:8].reshape(2, 2)
    a[2, :] = 0
    a[2, 2] = 1
    a[-1, :2] = x[9]
    a.setdiag(x[10:], -2)
    a *= x[8]
    large = cls((40, 40))
    large[:2, :2] = a[:2, :2]
    large[4:, 4:] = x[0] * sparse.eye(36)
    assert large.nnz <= 40
    return joined(a, a.tocsr() @ V, a[0, 1], a[1:3], large.tocsr().sum(0))


def writes(x):
    a, b, c, d = CONSTANT.copy(), CONSTANT.copy(), CONSTANT.copy(), coo(x).tocsr()
    a.data[:] = x[:8]
    b.data = b.data * x[4:]
    c[0, 1] = x[0]
    c.setdiag(x[:4])
    d.data *= 2
    d[1, 1] = 1.0
    d *= x[3]
    d.eliminate_zeros()
    return joined(a, a @ V, b.T, c, d)


def direct_solvers(x):
    a = regular(x)
    factors = linalg.splu(a)
    return joined(
        linalg.spsolve(a, V),
        linalg.spsolve(a.tocsr(), x.reshape(4, 3)),
        linalg.spsolve(CONSTANT, x[:4]),
        linalg.spsolve(a, CONSTANT.tocsc()),
        factors.solve(factors.solve(x[:4]), "T"),
        linalg.factorized(a)(V),
        linalg.inv(a),
        linalg.matrix_power(a, 3),
        linalg.spsolve_triangular(sparse.tril(a, format="csr"), x[:4]),
        linalg.spsolve_triangular(sparse.triu(a, format="csr"), V, lower=False, unit_diagonal=True),
    )


def complex_solves(x):
    a = (regular(x) + 1j * sparse.diags_array(x[:3], offsets=1)).tocsc()
    z = joined(linalg.spsolve(a, V), *[linalg.splu(a).solve(x[:4] + 1j * V, trans) for trans in "NTH"])
    return joined(z.real, z.imag, linalg.spsolve(regular(x), x[:4] * 1j).imag)


def iterative_solvers(x):
    a, tight = definite(x), {"rtol": 1e-14}
    jacobi = sparse.diags_array(1 / a.diagonal())
    ilu = linalg.LinearOperator((4, 4), linalg.spilu(regular(x)).solve)
    results = [
        linalg.cg(a, V, **tight),
        linalg.cg(a, x[:4], x0=x[4:8], M=jacobi, **tight),
        linalg.gmres(regular(x), x[:4], **tight),
        linalg.gmres(regular(x), V, M=ilu, **tight),
        linalg.bicgstab(CONSTANT, x[:4], **tight),
        linalg.lgmres(regular(x), V, **tight),
        linalg.minres(a, V, **tight),
    ]
    assert all(info == 0 for _, info in results)
    return joined(*[solution for solution, _ in results])


SPARSE = {
    **{
        f.__name__: f
        for f in (conversions, constructors, blocks, indexing, arithmetic, older_interface, writes)
    },
    **{f.__name__: f for f in (direct_solvers, complex_solves, iterative_solvers)},
    "lil": lambda x: filled(x, sparse.lil_matrix),
    "dok": lambda x: filled(x, sparse.dok_array),
}

KNOTS = np.array([0.0, 0.7, 1.1, 2.0, 2.4, 3.5])
POINTS = np.array([[-0.3, 0.2, 0.9], [1.7, 3.1, 3.97]])
MANY = np.linspace(0, 1, 40)


def knots(x):
    return KNOTS + 0.1 * x[6:]


def used(spline, x):
    """Its values, derivatives and integrals, inside and outside its knots."""
    z = POINTS + 0.05 * x[:3]
    curves = spline(z), spline(z, 1), spline.derivative(2)(z), spline.antiderivative()(z), spline(x[0])
    return np.nan_to_num(joined(*curves, spline.integrate(x[1], 3.0), spline.integrate(3 * x[4], -4 * x[0])))


def cubic_splines(x):
    y, closed = x[:6], np.append(x[:5], x[0])
    make = interpolate.CubicSpline
    splines = [
        make(KNOTS, y),
        make(knots(x), y, bc_type="natural", extrapolate=False),
        make(knots(x), y, bc_type=((1, x[7]), (2, x[8]))),
        make(KNOTS, x.reshape(2, 6), axis=1, bc_type=("clamped", "not-a-knot")),
        make(knots(x), closed, bc_type="periodic"),
        make(KNOTS, np.sin(KNOTS)),
    ]
    short = [make(KNOTS[:n], x[:n])(POINTS) for n in (2, 3)]
    return joined(
        *[used(s, x) for s in splines], *short, make(MANY, np.sin(5 * x[0] * MANY))(x), splines[0].c
    )


def local_splines(x):
    splines = [
        interpolate.PchipInterpolator(knots(x), x[:6]),
        interpolate.PchipInterpolator(KNOTS, np.cumsum(x.reshape(6, 2), 0)),
        interpolate.Akima1DInterpolator(knots(x), x[:6]),
        interpolate.Akima1DInterpolator(KNOTS, x.reshape(2, 6), 1, method="makima", extrapolate=True),
        interpolate.CubicHermiteSpline(KNOTS, x[:6], x[6:]),
        interpolate.PPoly(x.reshape(4, 3), KNOTS[:4]),
    ]
    return joined(*[used(s, x) for s in splines], interpolate.PPoly(x.reshape(4, 3), KNOTS[3::-1])(POINTS))


def b_splines(x):
    y, closed, make = x[:6], np.append(x[:5], x[0]), interpolate.make_interp_spline
    splines = [
        make(KNOTS, x.reshape(2, 6), axis=1),
        make(knots(x), y, k=2),
        make(knots(x), y, bc_type=([(1, x[7])], "natural")),
        make(knots(x), closed, bc_type="periodic"),
        make(knots(x), closed, k=2, bc_type="periodic"),
        interpolate.BSpline(np.arange(-3.0, 7) + 0.1 * x[2:], y, 3, extrapolate=False),
    ]
    low = [make(knots(x), y, k)(POINTS) for k in (0, 1)]
    fitted = interpolate.splev(5 * x, interpolate.splrep(knots(x), y), ext=3)
    return joined(*[used(s, x) for s in splines], *low, fitted, make(MANY, np.sin(5 * x[0] * MANY), 5)(x))


def interp1d(x):
    make, kinds = interpolate.interp1d, ("linear", "nearest", "previous", "slinear", "quadratic", "cubic")
    return joined(
        *[make(knots(x), x[:6], kind)(3 * x) for kind in kinds],
        make(KNOTS[::-1], x.reshape(2, 6), fill_value="extrapolate")(POINTS + x[0]),
        make(KNOTS, x[:6], "cubic", bounds_error=False, fill_value=(x[0], 2.0))(POINTS),
        make(KNOTS, np.sin(KNOTS))(x[0]),
        interpolate.UnivariateSpline(KNOTS, np.sin(KNOTS), s=0.1)(x),
    )


def grids(x):
    make, axes = interpolate.RegularGridInterpolator, (KNOTS[:4], KNOTS[::-1])
    values, z = np.sin(np.outer(x[:4], x[6:] + KNOTS)), 1.93 * x.reshape(6, 2)
    exact = {"solver": linalg.spsolve}
    return joined(
        *[make(axes, values, method)(z) for method in ("linear", "nearest")],
        make(axes, values, "pchip")(z[:2]),
        make(axes, values, "cubic", **exact)(z, nu=(1, 0)),
        make(axes, np.outer(V, KNOTS**2), "slinear", **exact)(z),
        make((knots(x), V[1:3]), x.reshape(6, 2), bounds_error=False, fill_value=None)((POINTS, x[0])),
        make([KNOTS[:2]] * 2 + [V[1:2]], x.reshape(2, 2, 1, 3), bounds_error=False, fill_value=x[0])(
            [[x[0], x[2], -1.5], [x[0], 5, -1.5]]
        ),
        interpolate.NdBSpline((np.arange(6.0),) * 2, np.outer(V, V), 1, extrapolate=False)(1 + z),
        interpolate.interpn((KNOTS[:2], KNOTS[:3], KNOTS[:2]), x.reshape(2, 3, 2), x[:3] / 2),
    )


def image_filters(x):
    image, kernel = x.reshape(3, 4) ** 2, x[:6].reshape(3, 2)
    modes = ("reflect", "constant", "nearest", "mirror", "wrap")
    out = np.empty((3, 4))
    ndimage.gaussian_filter(image, (0.6, 1), order=(0, 1), output=out)
    return joined(
        *[ndimage.convolve(image, kernel, mode=mode, cval=x[0], origin=(1, 0)) for mode in modes],
        ndimage.correlate(image, kernel, origin=(0, -1)),
        ndimage.convolve1d(image, V, 0),
        ndimage.correlate1d(V, x[:3], origin=1),
        ndimage.uniform_filter1d(x, 4, origin=-1),
        ndimage.uniform_filter(image, (2, 3)),
        ndimage.gaussian_filter1d(x, 20.0, mode="mirror"),
        *[f(image) for f in (ndimage.sobel, ndimage.prewitt, ndimage.laplace)],
        *[f(image, 0.5) for f in (ndimage.gaussian_laplace, ndimage.gaussian_gradient_magnitude)],
        out,
    )


def convolutions(x):
    image, kernel = x.reshape(3, 4) ** 2, x[:6].reshape(3, 2)
    options = [("full", "fill", 0.5), ("same", "symm"), ("same", "wrap"), ("valid",)]
    large = np.cos(np.outer(x, np.arange(12)))
    return joined(
        *[f(image, kernel, *given) for f in (signal.convolve2d, signal.correlate2d) for given in options],
        *[f(kernel, image, "valid") for f in (signal.convolve2d, signal.correlate2d, signal.correlate)],
        *[f(x, V, "same") for f in (signal.convolve, signal.correlate)],
        signal.convolve2d(large, large**2, "same"),
    )


def recursive_filters(x):
    a, rows = np.array([2.0, -x[0], 0.2 * x[1]]), x.reshape(3, 4)
    return joined(
        signal.lfilter(x[:2], a, x),
        signal.lfilter(x[:4], 2.0, rows, axis=0),
        *signal.lfilter([1.0], a, rows, zi=x[:6].reshape(3, 2)),
        *signal.lfilter(x[:4], a, V[:2], zi=x[4:7]),
        signal.lfilter([1], [1, -x[0]], np.ones(5)),
    )


def designed_filters(x):
    sections = signal.butter(3, 0.3, output="sos")
    return joined(
        *signal.sosfilt(sections, x, zi=x[:4].reshape(2, 2)),
        signal.sosfiltfilt(sections, x, padlen=4),
        signal.filtfilt([x[0], 0.2], [1, -x[1]], x),
        signal.savgol_filter(x, 5, 2),
        ndimage.gaussian_filter(x, 1 + x[0]),
    )


def banded(x):
    bands = np.sin(np.outer(x[:4], np.arange(40)))
    sides = np.cos(np.outer(MANY, x[4:6]))
    heavy = bands + np.array([[0], [3], [0], [0]])
    upper = np.stack([bands[0], bands[1], 5 + bands[2]])
    return joined(
        dense_linalg.solve_banded((2, 1), heavy, sides),
        dense_linalg.solve_banded((2, 1), heavy * (1 + 1j * MANY), MANY).imag,
        dense_linalg.solveh_banded(upper, sides[:, 0]),
        dense_linalg.solveh_banded(upper[::-1, :5], MANY[:5], lower=True),
    )


def neighbours(x):
    points = x.reshape(6, 2)
    tree = spatial.cKDTree(points)
    i, j = tree.query_pairs(0.45, output_type="ndarray").T
    distances, nearest = tree.query(points, k=3)
    constant = spatial.KDTree(X.reshape(2, 6).T, boxsize=1)
    pairs = tree.count_neighbors(tree, 0.45), len(tree.query_ball_tree(tree, 0.45)[0])
    near = constant.query_ball_point(points[0], 0.4)
    return joined(
        points[i] * points[j],
        distances,
        points[nearest],
        constant.query(points**2)[0],
        x[near],
        x[:2] * pairs,
    )


COMPILED = {
    **SPARSE,
    **{f.__name__: f for f in (cubic_splines, local_splines, b_splines, image_filters, convolutions)},
    **{f.__name__: f for f in (recursive_filters, banded)},
}
CASES = {**COMPILED, **{f.__name__: f for f in (interp1d, grids, designed_filters, neighbours)}}
