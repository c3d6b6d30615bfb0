"""Writes the files of one stored format: `python tests/compat/store.py FOLDER`, with that release installed."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import stored_functions as functions
import torch

import anydiff as ad

X = np.array([1.0, 2.0])


def backends():
    return {
        "jax": ad.Jax("forward", True, False),
        "torch": ad.Torch(mode="reverse"),
        "autograd": ad.Autograd(check_cuts=False),
        "finitediff": ad.FiniteDiff("central", bounds=(0.0, 5.0)),
        "complexstep": ad.ComplexStep(),
        "auto": ad.Auto(),
        "second_order": ad.SecondOrder(ad.FiniteDiff(), ad.Torch()),
        "sparse": ad.Sparse(ad.Autograd()),
        "sparse_with_pattern": ad.Sparse(ad.Jax(), np.ones((1, 2))),
    }


def wrappers():
    """Each is the cube of a number, but for `implicit`, which is its square root."""
    rule, portable = ad.custom_rule(functions.cube), ad.custom_rule(functions.cube, portable=True)
    rule.def_pullback(functions.cube_pullback)
    portable.def_pushforward(functions.cube_pushforward)
    return {
        "differentiate_with": ad.DifferentiateWith(functions.cube, ad.Jax(compile=True), output_like=0.0),
        "custom_rule": rule,
        "portable_rule": portable,
        "from_numpy": ad.from_numpy(functions.cube),
        "implicit": ad.implicit(functions.square_root, functions.square_residual, backend=ad.Autograd()),
    }


def prepared():
    return {
        "gradient": ad.prepare(ad.gradient, functions.cubes, ad.Jax(), X, kwargs={"scale": 2.0}),
        "aux": ad.prepare(ad.value_and_gradient, functions.cubes_with_aux, ad.Auto(), X, has_aux=True),
        "hvp": ad.prepare(ad.hvp, functions.cubes, ad.Torch(), X, X),
        "hessian": ad.prepare(ad.hessian, functions.cubes, ad.Autograd(), X),
        "pushforward": ad.prepare(ad.pushforward, functions.cubes, ad.Autograd(), X, X),
        "pullback": ad.prepare(ad.pullback, functions.cubes, ad.Autograd(), X, 1.0),
        "derivative": ad.prepare(ad.derivative, wrappers()["custom_rule"], ad.Torch(), 1.0),
        "second_derivative": ad.prepare(ad.second_derivative, functions.cube, ad.Torch(), 1.0),
        "sparse": ad.prepare(ad.jacobian, functions.neighbours, ad.Sparse(ad.Autograd()), X),
        "tree": ad.prepare(ad.gradient, functions.of_tree, ad.Autograd(), functions.tree()),
        "module": ad.prepare(
            ad.gradient, functions.of_module, ad.Torch(), torch.nn.Linear(2, 1), torch.ones(2)
        ),
    }


def error():
    try:
        ad.DifferentiateWith(functions.bad_output, ad.FiniteDiff())(X)
    except ad.UnsupportedOutputError as caught:
        return caught


def main(folder):
    folder.mkdir(exist_ok=True)
    specs = {name: backend.to_dict() for name, backend in backends().items()}
    (folder / "specs.json").write_text(json.dumps(specs, indent=1) + "\n")
    stored = {"backends": backends(), "wrappers": wrappers(), "prepared": prepared()}
    for name, value in {**stored, "error": (error(), str(error()))}.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
