"""The eight programs as a user of CasADi would write them by hand, in its scalars.

`TWINS[name](n)` builds one and returns `gradient(x, *args)`, which calls it through a buffer, the quickest way.
"""

import casadi as ca
import numpy as np


def _gradient(y, x, *args):
    function = ca.Function("gradient", [x, *args], [ca.densify(ca.gradient(y, x))])
    buffer, run = function.buffer()
    inputs, output = [np.zeros(a.numel()) for a in (x, *args)], np.zeros(x.numel())
    for i, memory in enumerate(inputs):
        buffer.set_arg(i, memoryview(memory))
    buffer.set_res(0, memoryview(output))

    def gradient(*arrays, buffer=buffer):  # CasADi needs the buffer alive.
        for memory, a in zip(inputs, arrays, strict=True):
            memory[:] = a.ravel()
        run()
        return output.copy()

    return gradient


def garch(n=2000):
    p, r = ca.SX.sym("p", 4), ca.SX.sym("r", n)
    mu, omega, alpha, beta = ca.vertsplit(p)
    variance, total = ca.sumsqr(r - ca.sum1(r) / n) / n, 0
    for datum in ca.vertsplit(r):
        e = datum - mu
        total += 0.5 * (ca.log(variance) + e * e / variance)
        variance = omega + alpha * e * e + beta * variance
    return _gradient(total, p, r)


def kalman(n=500):
    p, ys = ca.SX.sym("p", 7), ca.SX.sym("ys", 2, n)
    A = ca.SX.eye(4)
    A[0, 2] = A[1, 3] = p[0]
    H, Q, R = ca.SX.eye(4)[:2, :], ca.diag(ca.exp(p[1:5])), ca.diag(ca.exp(p[5:7]))
    m, P, total = ca.SX.zeros(4), ca.SX.eye(4), 0
    for y in ca.horzsplit(ys):
        m, P = A @ m, A @ P @ A.T + Q
        S, v = H @ P @ H.T + R, y - H @ m
        K = ca.solve(S, H @ P).T
        total += 0.5 * (ca.log(ca.det(S)) + ca.dot(v, ca.solve(S, v)))
        m, P = m + K @ v, P - K @ S @ K.T
    return _gradient(total, p, ys)


def predator_prey(n=1000):
    p, u = ca.SX.sym("p", 4), ca.SX.sym("u", 2)
    slopes = ca.vertcat(p[0] * u[0] - p[1] * u[0] * u[1], p[2] * u[0] * u[1] - p[3] * u[1])
    rhs = ca.Function("rhs", [u, p], [slopes])
    u, h, total = ca.SX.ones(2), 10 / n, 0
    for _ in range(n):
        k1 = rhs(u, p)
        k2 = rhs(u + h / 2 * k1, p)
        k3 = rhs(u + h / 2 * k2, p)
        k4 = rhs(u + h * k3, p)
        u = u + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        total += h * (u[0] - 2) ** 2
    return _gradient(total, p)


def heat(n=300, cells=1000):
    u = u0 = ca.SX.sym("u", cells)
    for _ in range(n):
        inner = u[1:-1]
        u = ca.vertcat(u[0], inner + (0.2 * (u[2:] - 2 * inner + u[:-2]) - 0.01 * inner**3), u[-1])
    return _gradient(ca.sumsqr(u), u0)


def pairs(n=40):
    x = ca.SX.sym("x", 3 * n)
    r, energy = ca.horzsplit(ca.reshape(x, 3, n)), 0
    for i in range(n):
        for j in range(i):
            d = ca.norm_2(r[i] - r[j])
            energy += ca.if_else(d < 2.5, 4 * (d**-12 - d**-6), 0)
    return _gradient(energy, x)


def reservoir(n=1500):
    p, rain = ca.SX.sym("p", 3), ca.SX.sym("rain", n)
    capacity, leak, power = ca.vertsplit(p)
    store, flow = 10.0, []
    for fall in ca.vertsplit(rain):
        store += fall
        is_full = store > capacity
        spill, store = ca.if_else(is_full, store - capacity, 0), ca.if_else(is_full, capacity, store)
        out = leak * store**power
        store = ca.fmax(store - out, 0.1)
        flow.append(out + spill)
    return _gradient(ca.sumsqr(ca.vcat(flow) - ca.sum1(rain) / n) / n, p, rain)


def tridiagonal(n=500):
    k = ca.SX.sym("k", n)
    off, diag, b = ca.vertsplit(-k[1:-1]), ca.vertsplit(k[:-1] + k[1:]), [1.0] * (n - 1)
    for i in range(1, n - 1):
        w = off[i - 1] / diag[i - 1]
        diag[i] -= w * off[i - 1]
        b[i] -= w * b[i - 1]
    u = [b[-1] / diag[-1]]
    for i in range(n - 3, -1, -1):
        u.append((b[i] - off[i] * u[-1]) / diag[i])
    return _gradient(ca.sum1(ca.vcat(u)) / (n - 1) ** 3, k)


def piecewise(n=20):
    x = ca.SX.sym("x", n)
    y = ca.if_else(x[0] > 0, ca.sumsqr(ca.sin(x)), ca.sum1(x**4))
    return _gradient(y + 100 * ca.sumsqr(x[1:] - x[:-1] ** 2), x)


TWINS = {
    twin.__name__: twin
    for twin in (garch, kalman, predator_prey, heat, pairs, reservoir, tridiagonal, piecewise)
}
