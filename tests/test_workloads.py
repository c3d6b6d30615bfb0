"""The benchmark's tasks at tiny sizes, and the example of the Hessian's eigenvalue on a tiny module."""

import functools
import math

import jax
import numpy as np
import pytest
import scipy.stats
import torch
from scipy.spatial.transform import Rotation

import anydiff as ad
import workloads
from hessian_eigenvalue import top_eigenpair
from support import EXACT, over
from tasks import TASKS, bundle_adjustment, calls, gmm, kmeans, ode

TINY = {
    "GMM": {"d": 3, "k": 2, "n": 5},
    "Bundle adjustment": {"cameras": 2, "points": 3, "observations": 3},
    "LSTM": {"layers": 2, "length": 3, "bits": 2},
    "k-means": {"k": 2, "n": 6, "d": 2},
    "ODE": {"n": 4, "steps": 2},
}


@functools.cache
def by_differences(name):
    values = TASKS[name].inputs(**TINY[name])
    return values, calls.prepared(TASKS[name], ad.FiniteDiff(), values)()


@over(EXACT)
@pytest.mark.parametrize("name", TASKS)
def test_each_task_and_its_peers_agree_with_finite_differences(name, backend):
    values, expected = by_differences(name)
    assert any(a.any() for a in calls.flat(expected))
    with jax.enable_x64(True):
        for make in calls.prepared, calls.twin, calls.bare:
            if call := make(TASKS[name], backend, values):
                workloads.check(call(), expected, 1e-5 if name == "k-means" else 1e-8)


def test_gmm_is_the_log_posterior_up_to_a_constant():
    (alpha, mu, q, lower), points, places = gmm.inputs(d=3, k=2, n=5)

    def gap(scale):
        x = [scale * a for a in (alpha, mu, q, lower)]
        factors = [np.diag(np.exp(row)) for row in x[2]]
        for factor, below in zip(factors, x[3], strict=True):
            factor[[1, 2, 2], [0, 0, 1]] = below
        precisions = [factor.T @ factor for factor in factors]
        densities = [
            scipy.stats.multivariate_normal(mean, np.linalg.inv(precision)).pdf(points)
            for mean, precision in zip(x[1], precisions, strict=True)
        ]
        prior = scipy.stats.wishart(3 + 1 + gmm.M, np.eye(3) / gmm.GAMMA**2)
        posterior = np.log(scipy.special.softmax(x[0]) @ densities).sum() + sum(map(prior.logpdf, precisions))
        return gmm.portable(np, x, points, places) - posterior

    assert gap(1.0) == pytest.approx(gap(-0.4), rel=1e-12)


def test_bundle_adjustment_projects_the_rotated_point():
    x, feature = bundle_adjustment.inputs(1, 1, 1)
    camera, point, w = (a[..., 0] for a in x)
    turned = Rotation.from_rotvec(camera[:3]).apply(point - camera[3:6])
    flat = turned[:2] / turned[2]
    pixel = camera[6] * flat * np.polyval([camera[10], camera[9], 1], flat @ flat) + camera[7:9]
    expected = [*(w * (pixel - feature[:, 0])), 1 - w**2]
    np.testing.assert_allclose(bundle_adjustment.portable(np, x, feature), expected, rtol=1e-12)


def test_the_newton_step_of_kmeans_goes_to_the_means():
    centroids, _, points = values = kmeans.inputs(k=3, n=20, d=2)
    gradient, diagonal = calls.prepared(kmeans, ad.Autograd(), values)()
    nearest = np.linalg.norm(points[:, None] - centroids, axis=2).argmin(1)
    means = [points[nearest == i].mean(0) for i in range(3)]
    np.testing.assert_allclose(centroids - gradient / diagonal, means, rtol=1e-12)


def test_runge_kutta_is_exact_on_the_ode_of_degree_four():
    x, steps = ode.inputs(n=4, steps=3)
    assert ode.portable(np, x, steps) == pytest.approx(x.prod() * 2**4 / math.factorial(4), rel=1e-12)


def test_the_chart_is_the_same_for_the_same_rows(tmp_path):
    rows = [workloads.Row(name, "Jax", 1.0, 0.002, 0.001, 0.003) for name in ("GMM", "ODE")]
    for name in "first.svg", "second.svg":
        workloads.draw(rows, tmp_path / name)
    assert (tmp_path / "first.svg").read_bytes() == (tmp_path / "second.svg").read_bytes()


def test_lanczos_finds_the_top_eigenpair_of_a_module():
    data = np.random.default_rng(0).standard_normal((20, 9))
    model = torch.nn.Linear(9, 1, dtype=torch.float64)

    def f(model, data):
        return model(data).square().sum() / 2 - 20 * model.weight.square().sum()

    design = np.column_stack([data, np.ones(20)])
    values, vectors = np.linalg.eigh(design.T @ design - np.diag([40] * 9 + [0]))
    assert -values[0] > values[-1]  # The top eigenvalue is not the one of largest magnitude.
    value, direction = top_eigenpair(f, model, torch.from_numpy(data), tolerance=1e-10)
    assert value == pytest.approx(values[-1], rel=1e-10)
    assert abs(direction @ vectors[:, -1]) == pytest.approx(1, rel=1e-10)
