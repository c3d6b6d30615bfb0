"""Differentiates NumPy functions that others wrote, unedited: counts right, refused and wrong.

The functions are found in installed packages: whatever SciPy's own tests hand to its optimisers and
integrators, the likelihoods of `scipy.stats`, models of statsmodels and scikit-learn, and those that
`corpus_packages.py` lists, if they are installed. The reference is central differences of the plain function.
Usage: `numpy_corpus.py [text that a name must contain] [backends]`. The names of the last group begin with `other.`.
"""

import collections
import contextlib
import importlib
import importlib.util
import io
import os
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
import scipy.stats

import anydiff as ad
import corpus_packages

TESTS = {
    "optimize": """optimize minpack least_squares slsqp tnc trustregion minimize_constrained nonlin cobyla
        cobyqa _root _spectral _basinhopping constraint_conversion lbfgsb_hessinv regression""",
    "integrate": "integrate",
    "integrate._ivp": "ivp",
}
MOST_INPUTS = 40


def from_scipys_tests():
    """Run the tests with each solver replaced by one that notes its function and ends the test."""
    found = {}

    def note(f, x0, call):
        code = getattr(getattr(f, "__func__", f), "__code__", None)
        if code is not None and "tests" in code.co_filename:
            name = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}:{code.co_name}"
            found.setdefault(name, (call, np.array(x0, float)))
        pytest.skip()

    def rest(args):
        return args if isinstance(args, tuple) else () if args is None else (args,)

    def minimize(fun, x0, args=(), *_, **__):
        note(fun, np.ravel(x0), lambda x: fun(x, *rest(args)))

    def least_squares(fun, x0, *_, args=(), kwargs=None, **__):
        note(fun, np.ravel(x0), lambda x: fun(x, *args, **kwargs or {}))

    def curve_fit(f, xdata, ydata, p0=None, *_, **__):
        p0 = np.ones(f.__code__.co_argcount - 1) if p0 is None else p0
        note(f, np.ravel(p0), lambda p: f(np.asarray(xdata, float), *p))

    def solve_ivp(fun, t_span, y0, *_, args=None, **__):
        note(fun, y0, lambda y: fun(t_span[0] + 0.1, y, *rest(args)))

    def odeint(func, y0, t, args=(), *_, tfirst=False, **__):
        note(func, np.ravel(y0), lambda y: func(*((0.1, y) if tfirst else (y, 0.1)), *args))

    solvers = {
        **dict.fromkeys(
            ("optimize.minimize", "optimize.root", "optimize.fsolve", "optimize.leastsq"), minimize
        ),
        **{"optimize.least_squares": least_squares, "optimize.curve_fit": curve_fit},
        **{"integrate.solve_ivp": solve_ivp, "integrate.odeint": odeint},
    }
    modules = [
        f"scipy.{package}.tests.test_{name}" for package, names in TESTS.items() for name in names.split()
    ]
    with contextlib.ExitStack() as stack, contextlib.redirect_stdout(io.StringIO()):
        for name, replacement in solvers.items():
            stack.enter_context(mock.patch(f"scipy.{name}", replacement))
        options = [
            "-q",
            "--tb=no",
            "-c",
            os.devnull,
            "-p",
            "no:cacheprovider",
            "--noconftest",
            "-m",
            "not slow and not xslow",
        ]
        pytest.main(
            [
                *options,
                "--assert=plain",
                "-k",
                "not (worker or parallel or thread or concurren)",
                *[importlib.util.find_spec(module).origin for module in modules],
            ]
        )
    return found


def from_scipy_stats():
    data = np.random.default_rng(0).uniform(0.3, 0.9, 20)
    names = """norm gamma beta lognorm weibull_min t cauchy logistic gumbel_r genextreme genpareto laplace
        expon rayleigh chi2 invgamma skewnorm nakagami burr fisk invgauss"""
    for name in names.split():
        distribution = getattr(scipy.stats, name)
        start = np.array([0.6] * distribution.numargs + [0.05, 1.2])
        yield f"scipy.stats.{name}.nnlf", (lambda p, d=distribution: d.nnlf(p, data), start)


def from_statsmodels():
    import statsmodels.api as sm
    from statsmodels.miscmodels.ordinal_model import OrderedModel
    from statsmodels.miscmodels.tmodel import TLinearModel
    from statsmodels.othermod.betareg import BetaModel

    rng = np.random.default_rng(0)
    x, counts, share = (
        sm.add_constant(rng.normal(size=(40, 2))),
        rng.poisson(1.5, 40),
        rng.uniform(0.1, 0.9, 40),
    )
    models = {
        "OLS": (sm.OLS(share, x), 3),
        "WLS": (sm.WLS(share, x, weights=counts + 1.0), 3),
        "Logit": (sm.Logit(counts > 1, x), 3),
        "Probit": (sm.Probit(counts > 1, x), 3),
        "MNLogit": (sm.MNLogit(counts % 3, x), 6),
        "Poisson": (sm.Poisson(counts, x), 3),
        "NegativeBinomial": (sm.NegativeBinomial(counts, x), 4),
        "NegativeBinomialP": (sm.NegativeBinomialP(counts, x), 4),
        "GeneralizedPoisson": (sm.GeneralizedPoisson(counts, x), 4),
        "ZeroInflatedPoisson": (sm.ZeroInflatedPoisson(counts, x), 4),
        "GLM.Gamma": (sm.GLM(share, x, sm.families.Gamma(sm.families.links.Log())), 3),
        "GLM.Binomial": (sm.GLM(counts > 1, x, sm.families.Binomial()), 3),
        "GLM.Gaussian": (sm.GLM(share, x), 3),
        "BetaModel": (BetaModel(share, x), 4),
        "OrderedModel": (OrderedModel(counts % 3, x[:, 1:]), 4),
        "TLinearModel": (TLinearModel(share, x), 5),
        "PHReg": (sm.PHReg(share, x[:, 1:], counts > 0), 2),
    }
    for name, (model, size) in models.items():
        if name == "NegativeBinomial":
            model._transparams = False
        yield f"statsmodels.{name}.loglike", (model.loglike, np.linspace(0.1, 0.4, size))


def from_sklearn():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    x = np.random.default_rng(0).normal(size=(8, 2))
    for kernel in (kernels.DotProduct(), kernels.RationalQuadratic(), 2.0 * kernels.RBF(), kernels.Matern()):
        model = GaussianProcessRegressor(kernel + kernels.WhiteKernel(), optimizer=None).fit(
            x, np.sin(x[:, 0])
        )
        name = f"sklearn.GaussianProcessRegressor({type(kernel).__name__}).log_marginal_likelihood"
        yield name, (model.log_marginal_likelihood, model.kernel_.theta)


def from_other_packages():
    for source in corpus_packages.SOURCES:
        if importlib.util.find_spec(source.__name__):
            for name, (f, start) in source():
                yield f"other.{source.__name__}.{name}", (f, np.array(start, float))


def reference(f, x):
    """The value and the Jacobian, or `None` where `f` fails, is random, or is not smooth enough to tell."""

    def jacobian(step):
        steps = step * np.maximum(abs(x), 1e-2)
        shifts = (np.eye(x.size) * steps.ravel()).reshape(-1, *x.shape)
        return np.stack([(f(x + h) - f(x - h)) / (2 * h.sum()) for h in shifts], -1)

    try:
        y, coarse, fine = f(x.copy()), jacobian(1e-5), jacobian(1e-6)
        is_steady = np.array_equal(y, f(x.copy())) and np.isfinite(y).all() and y.dtype == float
    except (Exception, pytest.fail.Exception, pytest.skip.Exception):
        return None
    return (y, coarse) if is_steady and close(fine, coarse, 1e-6) else None


def close(a, b, tolerance):
    return np.all(abs(np.reshape(a, b.shape) - b) <= tolerance * (np.max(abs(b), initial=0) + 1e-3))


def first(value):
    """Some objectives also return their gradient."""
    return (
        value[0]
        if isinstance(value, tuple) and len(value) == 2 and np.ndim(value[1]) > np.ndim(value[0])
        else value
    )


def verdict(f, backend, x, y, jacobian):
    try:
        with warnings.catch_warnings(record=True, action="always", category=ad.AccuracyWarning) as caught:
            value, found = ad.prepare(ad.value_and_jacobian, lambda x: first(f(x)), backend, x)(x)
    except ad.DifferentiationError as error:
        return "refused", str(error).splitlines()[0]
    except Exception as error:
        return "failed", repr(error)
    value, found = ad.ravel(value)[0], ad.ravel(found)[0]
    alarms = [str(each.message) for each in caught if each.category is ad.AccuracyWarning]
    if not (close(value, y, 1e-9) and close(found, jacobian, 1e-5)):
        return "wrong", f"with a warning: {alarms[0]}" if alarms else "silently"
    return ("alarmed", alarms[0]) if alarms else ("right", "")


def main(only="", backends="jax torch autograd"):
    warnings.simplefilter("ignore")
    corpus = dict(from_other_packages())
    if not only.startswith("other."):
        corpus |= {**from_scipys_tests(), **dict(from_scipy_stats())}
        for package, source in (("statsmodels", from_statsmodels), ("sklearn", from_sklearn)):
            corpus.update(source() if importlib.util.find_spec(package) else ())
    rng, counts, everywhere, tried = np.random.default_rng(0), collections.Counter(), 0, 0
    for name, (f, start) in sorted(corpus.items()):
        x = start + rng.uniform(0.01, 0.03, start.shape)
        if only not in name or not 0 < x.size <= MOST_INPUTS:
            continue
        with contextlib.redirect_stdout(io.StringIO()):
            expected = reference(lambda x, f=f: np.asarray(first(f(x))), x)
            verdicts = {
                backend: verdict(f, backend, x, *expected) for backend in backends.split() if expected
            }
        if name.startswith("other.") and not expected:
            print(f"no reference for {name}")
        for backend, (outcome, why) in verdicts.items():
            counts[backend, outcome] += 1
            if outcome != "right":
                print(f"{outcome:<8} {backend:<9} {name}: {why:.200}", flush=True)
        tried += bool(verdicts)
        everywhere += {outcome for outcome, _ in verdicts.values()} == {"right"}
    for backend in backends.split():
        print(
            f"{backend:<9}",
            *(f"{counts[backend, o]} {o}" for o in ("right", "alarmed", "refused", "failed", "wrong")),
            sep="  ",
        )
    print(
        f"{everywhere} of {tried} functions ({everywhere / tried:.1%}) are right on every backend; target 95%"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
