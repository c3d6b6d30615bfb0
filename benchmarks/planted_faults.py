"""How many planted faults `anydiff.testing` catches, and how many false alarms it raises.

Each fault is planted in the derivative that a scenario's operator returns, and in hand-written rules. NumPy's
`allclose` against SciPy's `approx_derivative`, the usual test, is shown beside the rules for comparison.
"""

import collections
import dataclasses

import numpy as np
from scipy.optimize._numdiff import approx_derivative

import anydiff as ad
from anydiff.testing import check_rule, compare, scenarios


def one_entry(change):
    def plant(j, rng):
        j = j.copy()
        entry = rng.choice(np.flatnonzero(j))
        j.flat[entry] = change(j.flat[entry])
        return j

    return plant


FAULTS = {
    "sign": lambda j, rng: -j,
    "factor": lambda j, rng: 2 * j,
    "transpose": lambda j, rng: j.T,
    "dropped term": one_entry(lambda entry: 0),
    "1e-4 in one entry": one_entry(lambda entry: entry * (1 + 1e-4)),
}


def problems(dtype, rng):
    """`(f, its Jacobian, x)` for square systems of several sizes and scales."""
    for n in (2, 5, 12):
        a, x = rng.normal(size=(n, n)).astype(dtype), rng.uniform(0.5, 2, n).astype(dtype)
        yield (lambda x, a=a: a @ np.sin(x)), (lambda x, a=a: a * np.cos(x)), x
        yield (lambda x, a=a: np.exp(a @ x / 4)), (lambda x, a=a: np.exp(a @ x / 4)[:, None] * a / 4), x
        yield (lambda x, a=a: a @ np.log(x)), (lambda x, a=a: a / x), x * 1e-4
        yield (lambda x, a=a: a @ x**3), (lambda x, a=a: 3 * a * x**2), x * 1e4
        yield (lambda x, a=a: 1e3 + a @ np.sin(50 * x)), (lambda x, a=a: 50 * a * np.cos(50 * x)), x


def ruled(f, jacobian, mode):
    g = ad.custom_rule(f)
    if mode == "pullback":
        g.def_pullback(lambda x, y, dy: dy @ jacobian(x))
    else:
        g.def_pushforward(lambda x, y, dx: jacobian(x) @ dx)
    return g


def passes(g, x):
    try:
        return check_rule(g, x, order=1).ok
    except AssertionError:
        return False


def in_rules(tally):
    for dtype in ("float64", "float32"):
        for seed, (f, jacobian, x) in enumerate(problems(dtype, np.random.default_rng(0))):
            for name, plant in {"no fault": lambda j, rng: j, **FAULTS}.items():

                def planted(x, plant=plant, jacobian=jacobian, seed=seed):
                    return plant(jacobian(x), np.random.default_rng(seed))

                g = ruled(f, planted, ("pullback", "pushforward")[seed % 2])
                both = [ad.Autograd(), ad.FiniteDiff()]
                tally[f"check_rule, {dtype}"][name].append(not passes(g, x))
                tally[f"compare, {dtype}"][name].append(not compare(ad.jacobian, g, both, x).ok)
                with np.errstate(invalid="ignore"):
                    usual = np.allclose(planted(x), approx_derivative(f, x))
                tally[f"allclose + SciPy, {dtype}"][name].append(not usual)


@dataclasses.dataclass(frozen=True, eq=False)
class Faulty(ad.Backend):
    """Autograd, with a fault in one leaf of each pushforward that it gives."""

    plant: object

    @classmethod
    def load_framework(cls):
        return ad.Autograd.load_framework()

    def pushforward(self, f, xs, dxs):
        ys, dys = ad.Autograd().pushforward(f, xs, dxs)
        return ys, [None if dy is None else self.plant(dy) for dy in dys]

    def second_order(self):
        return self, ad.Autograd()


def in_scenarios(tally):
    def first_entry(factor):
        def plant(dy):
            scale = np.ones(dy.shape, dy.dtype)
            scale.flat[np.argmax(np.abs(dy))] = factor
            return dy * scale

        return plant

    plants = {
        "sign": lambda dy: -dy,
        "factor": lambda dy: 2 * dy,
        "dropped term": first_entry(0),
        "1e-4 in one entry": first_entry(1 + 1e-4),
    }
    everyone = [*ad.available_backends(), ad.FiniteDiff("central"), ad.FiniteDiff("forward")]
    for s in scenarios():
        call = {"has_aux": s.has_aux, "kwargs": s.kwargs}
        able = [b for b in everyone if "complex" not in s.name or b != ad.ComplexStep()]
        for expected in (None, s.expected):
            report = compare(s.op, s.f, able, s.x, *s.args, expected=expected, **call)
            tally["compare, scenarios"]["no fault"].append(not report.ok)
        if s.name in ("gradient of a constant", "hessian of a plane"):
            continue  # Their derivatives are zero, which no factor changes.
        for name, plant in plants.items():
            report = compare(s.op, s.f, [Faulty(plant), ad.FiniteDiff()], s.x, *s.args, **call)
            tally["compare, scenarios"][name].append(not report.ok and not report.rows[0].exception)


def in_large_inputs(tally):
    rng = np.random.default_rng(1)
    for n in (1_000, 20_000):
        x, c = rng.uniform(0.5, 1.2, n), rng.uniform(0.5, 2, n)
        for name, plant in {"no fault": lambda j, rng: j, **FAULTS}.items():
            if name != "transpose":
                g = ad.custom_rule(lambda x, c=c: c @ np.sin(x))
                g.def_pullback(lambda x, y, dy, c=c, p=plant: dy * p(c * np.cos(x), np.random.default_rng(2)))
                report = compare(ad.gradient, g, [ad.Autograd(), ad.FiniteDiff()], x)
                tally["compare, 1,000 and 20,000 inputs"][name].append(not report.ok)


def main():
    tally = collections.defaultdict(lambda: collections.defaultdict(list))
    for measure in (in_rules, in_scenarios, in_large_inputs):
        measure(tally)
    print(f"{'flagged / tried':<34}" + "".join(f"{name:>19}" for name in ("no fault", *FAULTS)))
    for label, found in tally.items():
        cells = [f"{sum(found[n])}/{len(found[n])}" if n in found else "-" for n in ("no fault", *FAULTS)]
        print(f"{label:<34}" + "".join(f"{cell:>19}" for cell in cells))


if __name__ == "__main__":
    main()
