"""A cut trace gives the right derivative or an error that names its line. Harmless code passes."""

import inspect
import itertools
import math
import random

import autograd.numpy as anp
import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import anydiff as ad

EXACT = ["jax", "torch", "autograd"]
X = np.array([3.3, 2.0])

pytestmark = pytest.mark.parametrize("mode", ["forward", "reverse"])


def backend(name, mode, **options):
    return ad.backend({"name": name, "mode": mode, **options})


def assert_right_or_named(compute, expected, culprit):
    """`culprit` is a function whose last line holds the cut."""
    try:
        got = compute()
    except ad.UntraceableError as error:
        lines, first = inspect.getsourcelines(culprit)
        assert f"test_cuts.py:{first + len(lines) - 1}" in str(error)
        assert lines[-1].strip() in str(error)
    else:
        assert_allclose(got, expected, rtol=1e-6)


SCALAR_CUTS = {
    "item": lambda v: v.item(),
    "float": lambda v: float(v),
    "math": lambda v: math.fabs(v),
    "tolist": lambda v: v.reshape(1).tolist()[0],
    "complex": lambda v: complex(v).real,
    "asarray": lambda v: np.asarray(v),
    "array": lambda v: np.array([v, 1.0])[0],
}
TORCH_CUTS = {
    "detach numpy": lambda v: v.detach().numpy(),
    "detach item": lambda v: v.detach().item(),
    "detach cpu clone": lambda v: v.detach().cpu().clone().numpy(),
    "detach asarray": lambda v: np.asarray(v.detach()),
    "data": lambda v: v.data.item(),
    "force": lambda v: v.numpy(force=True),
    "tensor": lambda v: torch.tensor([v, 1.0], dtype=v.dtype)[0],
    "as_tensor": lambda v: torch.as_tensor([[v]], dtype=v.dtype)[0, 0],
    "new_tensor": lambda v: v.new_tensor([v])[0],
    "full": lambda v: torch.full((2,), v, dtype=v.dtype)[0],
    "linspace": lambda v: torch.linspace(v, 5.0, 3, dtype=v.dtype)[0],
    "constructor": lambda v: torch.DoubleTensor([v])[0],
}


@pytest.mark.parametrize(
    ("name", "cut"), [*itertools.product(EXACT, SCALAR_CUTS), *itertools.product(["torch"], TORCH_CUTS)]
)
@pytest.mark.parametrize("prepared", [False, True])
def test_one_lost_term_is_never_silent(name, cut, prepared, mode):
    cut = (SCALAR_CUTS | TORCH_CUTS)[cut]
    b = backend(name, mode, compile=False) if name == "jax" else backend(name, mode)

    def f(x):
        return cut(x[0]) ** 2 + x[1]

    def compute():
        return ad.prepare(ad.gradient, f, b, X)(X) if prepared else ad.gradient(f, b, X)

    assert_right_or_named(compute, [6.6, 1], cut)


def test_a_tensor_rebuilt_from_elements(mode):
    def f(x):
        return torch.tensor([x[0] * x[1], x[1] ** 2])

    assert_right_or_named(lambda: ad.jacobian(f, backend("torch", mode), [2.0, 3.0]), [[3, 2], [0, 6]], f)


@pytest.mark.parametrize("name", EXACT)
def test_a_plain_numpy_array_of_elements(name, mode):
    def f(x):
        return np.array([x[0] ** 2, x[1]])

    assert_right_or_named(lambda: ad.jacobian(f, backend(name, mode), [2.0, 3.0]), [[4, 0], [0, 1]], f)


def test_a_list_given_to_autograd_numpy_is_right_or_refused(mode):
    try:
        got = ad.gradient(lambda x: anp.dot([x[0], x[1]], x), backend("autograd", mode), X)
    except ad.UntraceableError:
        return
    assert_allclose(got, 2 * X)


def native(x):
    """`x`, if it is the framework's own array. The NumPy front end, which mends many cuts, cannot step in."""
    return {True: x}[isinstance(x, (torch.Tensor, jax.Array))]


HIDDEN = {
    "stationary": (lambda x: x[0].item() ** 2 + x[1], [0.0, 1.0]),
    "times zero": (lambda x: x[0].item() * x[1], [0.0, 0.0]),
    "cancelling": (lambda x: x[0].item() - x[1].item() + 0 * x[0], [1.5, 1.5]),
    "faint": (lambda x: 1e12 + x[0].item() + x[1], [0.3, 0.4]),
    "wild": (lambda x: math.sin(1e6 * x[0].item()) + x[1], [0.3, 0.4]),
    "one-sided": (lambda x: min(x[0].item(), 0.5) + x[1], [0.5, 0.4]),
    "at the edge of a domain": (lambda x: math.sqrt(0.5 - x[0].item()) + x[1], [0.5, 0.4]),
    "float32": (lambda x: 100 + x[0].item() + x[1], np.float32([0.3, 0.4])),
    "random": (lambda x: x[0].item() * random.random() * np.random.rand() + x[1], [0.3, 0.4]),
    "unrepeatable": (lambda x: x[0].item() + random.SystemRandom().random() / 100 + x[1], [0.3, 0.4]),
}


@pytest.mark.parametrize("name", ["torch", "jax"])
@pytest.mark.parametrize("case", HIDDEN)
def test_a_cut_that_is_hard_to_see_is_reported(name, case, mode):
    f, x = HIDDEN[case]
    with pytest.raises(ad.UntraceableError, match=f"test_cuts.py:{f.__code__.co_firstlineno}"):
        ad.gradient(lambda x: f(native(x)), backend(name, mode), np.asarray(x))


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_the_line_that_matters_is_named_among_harmless_ones(name, mode):
    def f(x):
        x = native(x)
        assert abs(x[1].item() - 2) < 1e-9 or x[1] != 2
        return math.sin(x[0].item()) + x[1]

    with pytest.raises(ad.UntraceableError, match=r"math\.sin") as caught:
        ad.gradient(f, backend(name, mode), X)
    assert "assert" not in str(caught.value)


def logs(x):
    y = (x**2).sum()
    print(f"{y.item():.3f}", x[0].item())
    return y


def branches(x):
    return (x**2).sum() if x[0].item() > 0 else x.sum()


def branches_at_the_boundary(x):
    return (x**2).sum() if x[1].item() >= 2 else x.sum()


def counts(x):
    return (x**2).sum() * int(x[1].item()) / 2


def iterates(x):
    root = x**2
    while abs(root**2 - x**4 / 4).max().item() > 1e-13:
        root = (root + x**4 / 4 / root) / 2
    return 2 * root.sum()


def stabilises(x):
    xp, top = ad.namespace(x), x.max().item()
    return xp.sum((top + xp.log(xp.exp(x - top))) ** 2)


def stops_on_purpose(x):
    return (x**2).sum() + float(ad.stop_gradient(x)[0]) ** 2 + ad.stop_gradient(x[1]).item()


def estimates_straight_through(x):
    return (x**2 + ad.stop_gradient(ad.namespace(x).round(x**2) - x**2)).sum()


def draws_and_logs(x):
    print(x[0].item())
    return (x**2).sum() + random.random() + np.random.rand()


def draws_unrepeatably_and_logs(x):
    print(x[0].item())
    return (x**2).sum() + random.SystemRandom().random()


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize(
    "f",
    [
        logs,
        branches,
        branches_at_the_boundary,
        counts,
        iterates,
        stabilises,
        stops_on_purpose,
        estimates_straight_through,
        draws_and_logs,
        draws_unrepeatably_and_logs,
    ],
)
def test_harmless_code_passes(name, f, mode):
    g = f if name == "autograd" else lambda x: f(native(x))
    assert_allclose(ad.gradient(g, backend(name, mode), X), 2 * X)


WEIGHT = torch.tensor(2.0, requires_grad=True)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return torch.from_numpy(x.detach().numpy() ** 2)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, dy):
        return 2 * ctx.saved_tensors[0] * dy

    jvp = backward


def scales_under_no_grad(x):
    with torch.no_grad():
        half = (x[1] / 4).item()
    return 2 * half * (x**2).sum()


def drops_out_and_logs(x):
    print(float(x[0]), x.tolist(), x.detach().numpy())
    return (x**2).sum() + torch.rand(())


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x**2 + (torch.round(x**2) - x**2).detach()).sum(),
        lambda x: (x * x.detach()).sum() * WEIGHT.item(),
        lambda x: (x**2).sum() * (WEIGHT * 3).item() / 6,
        lambda x: (x**2).sum() * torch.ones_like(x)[0].item() * torch.sign(x[0]).item(),
        lambda x: (torch.as_tensor(x) ** 2).sum(),
        lambda x: Square.apply(x).sum(),
        scales_under_no_grad,
        drops_out_and_logs,
    ],
)
def test_torchs_own_deliberate_cuts_pass(f, mode):
    assert_allclose(ad.gradient(lambda x: f(native(x)), backend("torch", mode), X), 2 * X)


def test_a_cut_after_a_custom_function_is_reported(mode):
    with pytest.raises(ad.UntraceableError, match=r"\.item\(\)"):
        ad.gradient(lambda x: Square.apply(native(x))[0].detach().item() + x[1], backend("torch", mode), X)


@pytest.mark.parametrize("name", EXACT)
def test_a_wrapped_function_may_use_plain_numbers(name, mode):
    g = ad.DifferentiateWith(lambda x: math.sin(x[0]) + float(x[1]), ad.FiniteDiff())
    assert_allclose(
        ad.gradient(lambda x: 2 * g(x), backend(name, mode), X), [2 * math.cos(3.3), 2], rtol=1e-6
    )


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_cut_is_reported_at_second_order(name, mode):
    with pytest.raises(ad.UntraceableError, match=r"\.item\(\)"):
        ad.hessian(lambda x: native(x)[0].item() * x[1] ** 2, backend(name, mode), X)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_the_check_can_be_turned_off(name, mode):
    got = ad.gradient(lambda x: native(x)[0].item() ** 2 + x[1], backend(name, mode, check_cuts=False), X)
    assert_allclose(got, [0, 1])


def test_only_the_first_run_is_checked_and_its_last_log_is_true(mode):
    log = []

    def f(x):
        log.append(x[0].item())
        return (x**2).sum()

    gradient = ad.prepare(ad.gradient, f, backend("torch", mode), X)
    gradient(X)
    assert log[-1] == 3.3
    log.clear()
    gradient(X + 1)
    assert set(log) == {4.3}


def test_the_check_draws_no_more_random_numbers_than_a_plain_run(mode):
    def after(check_cuts):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            f = lambda x: (x**2).sum() + torch.rand(()) * (x[0].item() > 0)  # noqa: E731
            ad.gradient(f, backend("torch", mode, check_cuts=check_cuts), X)
            return torch.rand(())

    assert after(True) == after(False)
