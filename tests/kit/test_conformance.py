"""Every backend passes the scenarios, and `check_backend` notices one that does not."""

import dataclasses
import re

import numpy as np
import pytest

import anydiff as ad
from anydiff.extend import PRIMITIVES, Backend, Framework
from anydiff.testing import Scenario, assert_agree, check_backend, scenarios
from support import EXACT

SECOND_ORDER = {
    *(ad.second_derivative, ad.value_derivative_and_second_derivative, ad.hvp, ad.gradient_and_hvp),
    *(ad.hessian, ad.value_gradient_and_hessian),
}


class Borrowed(Backend):
    @classmethod
    def load_framework(cls):
        return ad.Autograd.load_framework()


class PushforwardOnly(Borrowed):
    def pushforward(self, f, xs, dxs):
        return ad.Autograd().pushforward(f, xs, dxs)


class PullbackOnly(Borrowed):
    def pullback(self, f, xs):
        return ad.Autograd().pullback(f, xs)


class TextbookDifferences(Backend):
    exact = False

    def pushforward(self, f, xs, dxs):
        h = np.finfo(xs[0].dtype).eps ** 0.25
        ys, ahead, behind = (f([x + t * dx for x, dx in zip(xs, dxs, strict=True)]) for t in (0, h, -h))
        return ys, [(a - b) / (2 * h) for a, b in zip(ahead, behind, strict=True)]


def refused(report):
    return [row for row in report.rows if row.exception]


@pytest.mark.parametrize(
    "backend",
    [
        *(
            cls(mode=mode)
            for cls in (ad.Jax, ad.Torch, ad.Autograd)
            for mode in ("auto", "forward", "reverse")
        ),
        *(ad.FiniteDiff(method) for method in ("adaptive", "central", "forward")),
        *(ad.Sparse(ad.Autograd()), PushforwardOnly(), PullbackOnly(), TextbookDifferences()),
    ],
    ids=str,
)
def test_a_backend_passes_every_scenario_prepared_and_not(backend):
    report = check_backend(backend, scenarios())
    assert len(report.rows) == 2 * len(scenarios())
    assert not refused(report)


def test_complex_step_passes_and_refuses_only_complex_numbers():
    assert len(refused(check_backend("complexstep"))) == 2 * sum("complex" in s.name for s in scenarios())


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (ad.Jax(mode="reverse"), ad.Jax(mode="forward")),
        (ad.Torch(mode="forward"), ad.Torch(mode="reverse")),
        (ad.Torch(mode="reverse"), ad.Torch(mode="forward")),
        (ad.Autograd(mode="forward"), ad.Autograd(mode="reverse")),
        (ad.Autograd(mode="reverse"), ad.Autograd(mode="forward")),
        (ad.Jax(), ad.Torch()),
        (ad.Torch(), ad.FiniteDiff()),
        (ad.FiniteDiff(), ad.Torch()),
        (ad.FiniteDiff("central"), ad.Jax()),
        (ad.FiniteDiff("forward"), ad.Autograd()),
        (ad.FiniteDiff("central"), ad.FiniteDiff()),
    ],
    ids=str,
)
def test_a_pair_of_backends_passes_the_second_order_scenarios(outer, inner):
    chosen = [s for s in scenarios() if s.op in SECOND_ORDER]
    assert not refused(check_backend(ad.SecondOrder(outer, inner), chosen))


@pytest.mark.parametrize("s", scenarios(), ids=str)
def test_a_scenario_raises_no_false_alarm_in_a_comparison(s):
    backends = [*EXACT[1:], *map(ad.FiniteDiff, ("adaptive", "central", "forward"))]
    for expected in (None, s.expected):
        assert_agree(s.op, s.f, backends, s.x, *s.args, has_aux=s.has_aux, kwargs=s.kwargs, expected=expected)


def test_the_scenarios_cover_every_operator_and_are_made_anew():
    assert len({s.op for s in scenarios()}) == 16
    assert len({s.name for s in scenarios()}) == len(scenarios())
    next(s for s in scenarios() if s.op is ad.gradient).x[:] = 0
    assert next(s for s in scenarios() if s.op is ad.gradient).x.all()


class SlightlyOff(Borrowed):
    def pushforward(self, f, xs, dxs):
        ys, dys = ad.Autograd().pushforward(f, xs, dxs)
        return ys, [None if dy is None else dy * 1.0001 for dy in dys]


class Unconjugated(Borrowed):
    def pullback(self, f, xs):
        ys, pull = ad.Autograd().pullback(f, xs)
        return ys, lambda dys: [None if dx is None else ad.namespace(dx).conj(dx) for dx in pull(dys)]


class Scribbling(PullbackOnly):
    def pullback(self, f, xs):
        ys, pull = super().pullback(f, [x * 1 for x in xs])
        if isinstance(xs[0], np.ndarray):
            xs[0][...] = 0
        return ys, pull


class Stale(PullbackOnly):
    def compiles(self):
        return "always"

    def jit(self, f):
        results = []
        return lambda *arrays: (results or results.append(f(*arrays)) or results)[0]


@pytest.mark.parametrize(
    ("backend", "complaint"),
    [
        (SlightlyOff(), "constant factor of 1.0001"),
        (Unconjugated(), "missing conjugate"),
        (Scribbling(), "changed the caller's x"),
        (Stale(), "gradient of an energy, prepared  +FAILED"),
    ],
    ids=str,
)
def test_a_faulty_backend_fails(backend, complaint):
    with pytest.raises(AssertionError, match=complaint) as caught:
        check_backend(backend, scenarios())
    assert not caught.value.report.ok


class Altered:
    """A namespace with some functions replaced, or taken away where they are `None`."""

    def __init__(self, xp, changes):
        self._xp, self._changes = xp, changes

    def __getattr__(self, name):
        if (found := self._changes[name] if name in self._changes else getattr(self._xp, name)) is None:
            raise AttributeError(name)
        return found


def failures_with(monkeypatch, backend, **members):
    """The text of the report, and its failed rows, once the framework has these members."""
    for name, member in members.items():
        monkeypatch.setattr(backend.load_framework(), name, member)
    monkeypatch.setattr("anydiff.testing._scenarios.scenarios", list)
    with pytest.raises(AssertionError) as caught:
        check_backend(backend)
    text = str(caught.value)
    return text, re.findall(r"^  (\S.*?)  +FAILED", text, re.M)


def with_functions(monkeypatch, **changes):
    own = ad.Autograd.load_framework().namespace
    return failures_with(monkeypatch, ad.Autograd(), namespace=lambda like: Altered(own(like), changes))


def test_each_primitive_has_a_row():
    text = str(check_backend("autograd"))
    dtypes = ["bool", "int64", "float32", "float64"]
    assert [name for name in PRIMITIVES if f"primitive `{name}` " not in text] == dtypes
    assert "missing" not in text.lower()


def test_a_missing_primitive_is_named(monkeypatch):
    text, failed = with_functions(monkeypatch, log1p=None, atan2=None)
    assert "lacks these primitives: atan2, log1p." in text and "primitive `log1p`" in failed


def test_a_primitive_that_loses_its_derivative_fails(monkeypatch):
    _, failed = with_functions(monkeypatch, log=lambda x: np.log(ad.stop_gradient(x)))
    assert "primitive `log`" in failed and "primitive `sqrt`" not in failed


def test_a_host_that_loses_the_second_order_fails(monkeypatch):
    framework = ad.Autograd.load_framework()
    own = framework.primitive

    def primitive(rule, xs):
        return own(rule, [*map(framework.concrete, xs)] if rule.is_linear else xs)

    _, failed = failures_with(monkeypatch, ad.Autograd(), primitive=primitive)
    assert len(failed) == 3 and all(label.startswith("hosting") for label in failed)


def test_a_backend_that_misses_a_cut_fails(monkeypatch):
    text, failed = failures_with(monkeypatch, ad.Torch(), runner=Framework().runner)
    assert "a trace cut by `item`" in failed and "Framework.leaks" in text


def test_a_scenario_of_ones_own_pins_structure_and_aux():
    def f(p):
        return p["a"] * p["b"], "note"

    x = {"a": 2.0, "b": 3.0}
    right = Scenario("product", ad.gradient, f, x, expected=({"a": 3.0, "b": 2.0}, "note"), has_aux=True)
    assert check_backend("autograd", [right]).ok
    for wrong, complaint in (
        (({"b": 2.0, "a": 3.0}, "note"), "belongs"),
        (({"a": 3.0, "b": 2.0}, "x"), "aux is"),
    ):
        with pytest.raises(AssertionError, match=complaint):
            check_backend("autograd", [dataclasses.replace(right, expected=wrong)])


def test_no_scenarios_is_no_pass():
    with pytest.raises(AssertionError, match="no scenario"):
        check_backend("autograd", [])
