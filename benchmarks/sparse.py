"""Sparse Jacobians of the Brusselator beside asdex, CasADi and SciPy, and `minimize` beside `rosen_der`.

pip install asdex casadi
python benchmarks/sparse.py [preparation] [evaluation] [stencil] [differences] [colors] [scaling] [minimize]
"""

import functools
import resource
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
from scipy import optimize, sparse
from scipy.optimize._numdiff import approx_derivative, group_columns

import anydiff as ad
from timing import paired, ratio, report

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from brusselator import brusselator

jax.config.update("jax_enable_x64", True)  # For asdex.
SIDES = (24, 96, 192)


def point(side):
    return np.random.default_rng(0).uniform(0.5, 2, 2 * side**2)


def timed(run):
    start = time.perf_counter()
    return run(), time.perf_counter() - start


def ours(x):
    return ad.prepare(ad.jacobian, lambda x: brusselator(x), ad.Sparse(ad.Jax()), x)


def with_asdex(x, f=brusselator):
    """Compiled to its own format, and then converted to SciPy."""
    import asdex

    compiled = jax.jit(asdex.jacobian(lambda x: f(x), x))

    def jacobian(x):
        found = compiled(x)
        rows, columns = np.asarray(found.indices).T
        return sparse.csr_array((np.asarray(found.data), (rows, columns)), found.shape)

    jacobian(x)
    return jacobian


def with_asdex_to_scipy(x, f=brusselator):
    import asdex

    return asdex.jacobian(lambda x: f(x), x, output_format="scipy_csr")


def with_casadi(side):
    import casadi

    x = casadi.SX.sym("x", 2 * side**2)
    u, v, grid = x[: side**2], x[side**2 :], np.arange(side**2).reshape(side, side)
    near = [np.roll(grid, shift, axis).ravel().tolist() for axis in (0, 1) for shift in (1, -1)]
    lu, lv = (sum(a[indices] for indices in near) - 4 * a for a in (u, v))
    y = casadi.vertcat(10 * lu + 1 + u**2 * v - 4.4 * u, 10 * lv + 3.4 * u - u**2 * v)
    function = casadi.Function("jacobian", [x], [casadi.jacobian(y, x)])
    return lambda x: function(x).sparse()


def preparation():
    for prepare in (ours, with_asdex):
        prepare(point(8))  # Imports, and asdex's own compilation by Numba, are left out.
    for side in SIDES:
        x = point(side)
        times = [[timed(lambda p=p, x=x: p(x))[1] for p in (ours, with_asdex)] for _ in range(2)]
        mine, theirs = np.min(times, axis=0)
        report(
            f"preparation, N = {side}, asdex", (mine / theirs, mine, theirs), 0.75 if side == 192 else None
        )


def evaluation():
    for side in SIDES:
        x = point(side)
        mine = ours(x)
        for name, peers, target in (
            ("asdex", [with_asdex(x), with_asdex_to_scipy(x)], 1.25),
            ("CasADi", [with_casadi(side)], 1 / 3),
        ):
            assert all(abs(mine(x) - peer(x)).max() < 1e-12 for peer in peers)
            measured = ratio(*(functools.partial(f, x) for f in (mine, *peers)), rounds=15)
            report(f"evaluation, N = {side}, {name}", measured, target)


def stencil(side=40):
    def f(u):
        xp = ad.namespace(u)
        cells = xp.reshape(u, (side,) * 3)
        around = sum(xp.roll(cells, shift, axis) for axis in range(3) for shift in (1, -1))
        return xp.reshape(around - 6 * cells + xp.exp(cells), (-1,))

    x = np.random.default_rng(0).uniform(0.5, 2, side**3)
    mine = ad.prepare(ad.jacobian, f, ad.Sparse(ad.Jax()), x)
    peers = [with_asdex(x, f), with_asdex_to_scipy(x, f)]
    assert all(abs(mine(x) - peer(x)).max() < 1e-12 for peer in peers)
    measured = ratio(*(functools.partial(each, x) for each in (mine, *peers)), rounds=15)
    report(f"evaluation, 7-point stencil on {side}³ cells, asdex", measured, 1.25)


def differences():
    for side in SIDES:
        x = point(side)
        pattern = ad.jacobian(brusselator, ad.Sparse(ad.Autograd()), x)
        mine = ad.prepare(ad.jacobian, brusselator, ad.Sparse(ad.FiniteDiff("central"), pattern), x)
        grouped = sparse.csc_array(pattern), group_columns(pattern)

        def theirs(x=x, grouped=grouped):
            return approx_derivative(brusselator, x, "3-point", sparsity=grouped)

        assert abs(mine(x) - theirs()).max() < 1e-6
        report(f"central differences, N = {side}, SciPy", ratio(lambda f=mine, x=x: f(x), theirs), 1.0)


def colors():
    def tridiagonal(x):
        return x[:-2] * x[1:-1] * x[2:]

    def arrowhead(x):
        return (x**2).sum(), x[0] * x[1:] ** 2

    cases = [(f"Brusselator, N = {side}", brusselator, point(side), 10) for side in SIDES]
    cases += [("tridiagonal", tridiagonal, point(24), 3), ("arrowhead", arrowhead, point(24), 4)]
    for label, f, x, target in cases:
        count = ad.prepare(ad.jacobian, f, ad.Sparse(ad.Autograd()), x).colors
        print(f"colours, {label:<43} {count:>12}  target {target}  {'ok' if count <= target else 'MISSED'}")


def scaling():
    """In a process of its own, so that the peak memory is that of this alone."""
    subprocess.run([sys.executable, __file__, "_scaled"], check=True)


def _scaled():
    small, large = point(192), point(607)
    ours(point(8))
    (first, base), (second, grown) = timed(lambda: ours(small)), timed(lambda: ours(large))
    report(f"preparation, {large.size:,} against {small.size:,} unknowns", (grown / base, grown, base), 15)
    report("evaluation, likewise", ratio(lambda: second(large), lambda: first(small)), 15)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory {peak / 1e9:.2f} GB  target 2  {'ok' if peak < 2e9 else 'MISSED'}")
    report(
        "evaluation at that size, asdex",
        ratio(lambda: second(large), functools.partial(with_asdex(large), large), rounds=15),
    )


def minimize():
    x0, options = np.tile([-1.2, 1.0], 500), {"maxiter": 500}

    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    def each_evaluation(solve, f, **given):
        """Timed from the first iteration on, which leaves out the preparation."""
        times = []
        found = solve(
            f,
            x0,
            method="L-BFGS-B",
            options=options,
            callback=lambda _: times.append(time.perf_counter()),
            **given,
        )
        return (times[-1] - times[0]) / found.nfev

    for backend in (ad.Jax(), ad.Auto()):
        times = [
            (
                each_evaluation(ad.scipy.minimize, rosenbrock, backend=backend),
                each_evaluation(optimize.minimize, optimize.rosen, jac=optimize.rosen_der),
            )
            for _ in range(41)
        ]
        mine, theirs = paired(times)
        report(f"L-BFGS-B a step, n = 1,000, {backend}, rosen_der", (mine / theirs, mine, theirs), 1.0)


if __name__ == "__main__":
    for section in sys.argv[1:] or (
        "preparation",
        "evaluation",
        "stencil",
        "differences",
        "colors",
        "scaling",
        "minimize",
    ):
        globals()[section]()
