"""Functions for the tests to difference. They live in a module so that worker processes can import them."""

import os
import uuid
from pathlib import Path

import numpy as np


class Watched:
    """`f`, remembering where it was evaluated."""

    def __init__(self, f):
        self.f, self.points = f, []

    def __call__(self, x, *args):
        self.points.append(np.array(x))
        return self.f(x, *args)


def coupled(x):
    return np.exp(x[0] * x[1]) + np.sin(x[1]) * x[2] ** 3


def coupled_gradient(x):
    a, b, c = x
    return np.array([b * np.exp(a * b), a * np.exp(a * b) + np.cos(b) * c**3, 3 * np.sin(b) * c**2])


def coupled_hessian(x):
    a, b, c = x
    e, ab, bc = np.exp(a * b), (1 + a * b) * np.exp(a * b), 3 * np.cos(b) * c**2
    return np.array([[b * b * e, ab, 0], [ab, a * a * e - np.sin(b) * c**3, bc], [0, bc, 6 * np.sin(b) * c]])


def at_edges(x):
    """Each output has its domain end near (1, 1e-9, 0.9999)."""
    return np.array([np.sqrt(x[0] - 0.999), np.log(x[1]) * x[0], np.arcsin(x[2])])


def fails_in_third(x):
    if x[2] != 1:
        raise KeyError("no such state")
    return np.sum(x**2)


class Tracked:
    """A large constant that leaves a file in `folder` each time it is packed or unpacked."""

    def __init__(self, folder, size):
        self.folder, self.data = Path(folder), np.ones(size)

    def __getstate__(self):
        (self.folder / f"packed-{uuid.uuid4()}").touch()
        return vars(self)

    def __setstate__(self, state):
        vars(self).update(state)
        (self.folder / f"unpacked-{uuid.uuid4()}").touch()

    def count(self, event):
        return len(list(self.folder.glob(f"{event}-*")))


def with_constant(x, constant):
    return np.sum(np.sin(x)) * constant.data[0]


def kills_its_worker_once(x, marker, parent):
    if os.getpid() != parent and x[1] != 2:
        try:
            Path(marker).touch(exist_ok=False)
        except FileExistsError:
            pass
        else:
            os._exit(1)
    return np.sum(np.sin(x))
