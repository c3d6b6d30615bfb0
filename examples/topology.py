"""The stiffest beam that a given amount of material can make, by finite elements in plain SciPy.

No sensitivity is derived by hand: the gradient goes through the filter, the assembly and the sparse solve.
Usage: `topology.py [picture.png]`.
"""

import itertools
import sys

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

import anydiff as ad


def square_element(poisson=0.3):
    """The stiffness of a bilinear square in plane stress, by Gauss's rule."""
    law = np.array([[1, poisson, 0], [poisson, 1, 0], [0, 0, (1 - poisson) / 2]]) / (1 - poisson**2)
    across, up = np.array([-1, 1, 1, -1]), np.array([-1, -1, 1, 1])
    stiffness = np.zeros((8, 8))
    for s, t in itertools.product([-(3**-0.5), 3**-0.5], repeat=2):
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = across * (1 + up * t) / 4
        strain[1, 1::2] = strain[2, ::2] = up * (1 + across * s) / 4
        stiffness += strain.T @ law @ strain
    return stiffness


class Beam:
    """A cantilever: fixed at its left edge, and pulled down at the middle of its right."""

    VOID = 1e-6
    """The stiffness of an empty element, which keeps the system regular."""

    def __init__(self, width, height):
        self.shape, self.element = (height, width), square_element()
        nodes = np.arange((height + 1) * (width + 1)).reshape(height + 1, width + 1)
        corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], -1)
        self.element_dofs = (2 * corners[..., None] + [0, 1]).reshape(-1, 8)
        self.rows, self.columns = np.repeat(self.element_dofs, 8), np.tile(self.element_dofs, 8).ravel()
        self.free = (2 * nodes[:, 1:, None] + [0, 1]).ravel()
        self.force = np.zeros(2 * nodes.size)
        self.force[2 * nodes[height // 2, -1] + 1] = -1

    def displacements(self, density):
        modulus = self.VOID + (1 - self.VOID) * density**3  # The cube makes grey a poor use of material.
        entries = np.outer(modulus, self.element).ravel()
        stiffness = sparse.coo_matrix((entries, (self.rows, self.columns))).tocsc()
        u = np.zeros(len(self.force))
        u[self.free] = spsolve(stiffness[self.free, :][:, self.free], self.force[self.free])
        return u

    def compliance(self, density):
        return self.force @ self.displacements(density)


def blurred(design):
    """The density. Blurring rules out checkerboards, and keeps the amount of material."""
    return ndimage.gaussian_filter(design, 0.8)


def updated(design, gradient, fill, step=0.2):
    """One step of the optimality criteria: bisect for the price of material at which its amount is right."""
    low, high = 0.0, -gradient.min() * 1e3
    for _ in range(60):
        price = (low + high) / 2
        wanted = design * np.sqrt(np.maximum(-gradient, 0) / price)
        new = np.clip(wanted, np.maximum(design - step, 1e-3), np.minimum(design + step, 1))
        low, high = (price, high) if new.mean() > fill else (low, price)
    return new


def optimize(width=80, height=30, fill=0.4, steps=60):
    """The density that it ends at, and the compliance at each step."""
    beam, design, history = Beam(width, height), np.full((height, width), fill), []
    evaluate = ad.prepare(
        ad.value_and_gradient, lambda x: beam.compliance(blurred(x).ravel()), ad.Auto(), design
    )
    for _ in range(steps):
        compliance, gradient = evaluate(design)
        history.append(compliance)
        design = updated(design, gradient, fill)
    return blurred(design), history


def main(picture=None, **options):
    density, history = optimize(**options)
    for line in density[::-2]:
        print("".join(" .+#"[min(int(4 * value), 3)] for value in line))
    print(f"compliance: {history[0]:.1f} at the start, {history[-1]:.1f} after {len(history)} steps")
    if picture:
        from matplotlib.image import imsave

        imsave(picture, np.kron(density, np.ones((10, 10))), vmin=0, vmax=1, cmap="gray_r", origin="lower")
    return density, history


if __name__ == "__main__":
    main(*sys.argv[1:])
