"""The top eigenvalue of the Hessian of a pretrained language model's loss, by Lanczos iteration.

distilgpt2 has 82 million parameters, so its Hessian is never formed: `hessian_operator` gives SciPy the
products that it asks for. Needs `pip install transformers`, a download of 350 MB, and 14 GB of memory.
"""

import numpy as np
from scipy.sparse.linalg import eigsh

import anydiff as ad

MODEL = "distilbert/distilgpt2"
TEXT = "The curvature of a loss sets the largest step that gradient descent can take."


def top_eigenpair(f, model, *args, vectors=6, tolerance=1e-3):
    """The largest eigenvalue of the Hessian of `f(model, *args)`, and its eigenvector in `ad.ravel` order.

    Lanczos keeps `vectors` vectors of float64, each as long as the model. Fewer take more products.
    """
    hessian = ad.scipy.hessian_operator(f, ad.Torch(), model, *args)
    start = np.random.default_rng(0).standard_normal(hessian.shape[0])
    values, directions = eigsh(hessian, k=1, which="LA", v0=start, ncv=vectors, tol=tolerance)
    return values[0], directions[:, 0]


def next_token_loss(model, tokens):
    return model(tokens, labels=tokens, use_cache=False).loss


def load():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    # torch's fused attention has no second derivative. `eval` turns dropout off, so the Hessian is one matrix.
    model = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="eager").eval()
    return model, AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids


if __name__ == "__main__":
    value, direction = top_eigenpair(next_token_loss, *load())
    print(f"{MODEL}: {direction.size:,} parameters, top Hessian eigenvalue {value:.5g}")
