"""The loss of ADBench's LSTM, whose weight matrices are diagonal, at predicting the next vector of bits.

The forget and output gates read a layer's input, and the input gate and the change read its last output.
So a layer computes the first two for all times at once. The softmax has 2 added to its denominator.
"""

import jax
import jax.numpy as jnp
import numpy as np
import torch

DERIVATIVE = "gradient"
SIZE = {"layers": 2, "length": 1024, "bits": 14}
LONG_LOOP = True


def inputs(layers, length, bits):
    """`x` is the gates' weights and biases, and the input's weight with the output's weight and bias."""
    rng = np.random.default_rng(0)
    x = rng.random((layers, 4, bits)), rng.random((layers, 4, bits)), rng.random((3, bits))
    return x, rng.random((layers, 2, bits)), rng.integers(2, size=(length, bits)).astype(float)


def portable(xp, x, state, text):
    weights, biases, (w_in, w_out, b_out) = map(xp.unstack, x)
    signal = text[:-1] * w_in
    for w, b, (hidden, cell) in zip(weights, biases, state, strict=True):
        (wf, wi, wo, wc), (bf, bi, bo, bc) = xp.unstack(w), xp.unstack(b)
        forgets, outgates = 1 / (1 + xp.exp(-signal * wf - bf)), 1 / (1 + xp.exp(-signal * wo - bo))
        wi, bi, outputs = -wi, -bi, []
        for forget, outgate in zip(xp.unstack(forgets), xp.unstack(outgates), strict=True):
            cell = cell * forget + xp.tanh(hidden * wc + bc) / (1 + xp.exp(hidden * wi + bi))
            hidden = outgate * xp.tanh(cell)
            outputs.append(hidden)
        signal = xp.stack(outputs)
    scores = signal * w_out + b_out
    return xp.mean(text[1:] * (xp.log(2 + xp.sum(xp.exp(scores), axis=1, keepdims=True)) - scores))


def in_jax(x, state, text):
    weights, biases, (w_in, w_out, b_out) = x

    def layer(signal, parameters):
        w, b, (hidden, cell) = parameters

        def step(carry, gates):
            (hidden, cell), (forget, outgate) = carry, gates
            cell = cell * forget + jax.nn.sigmoid(hidden * w[1] + b[1]) * jnp.tanh(hidden * w[3] + b[3])
            hidden = outgate * jnp.tanh(cell)
            return (hidden, cell), hidden

        gates = jax.nn.sigmoid(signal * w[0] + b[0]), jax.nn.sigmoid(signal * w[2] + b[2])
        return jax.lax.scan(step, (hidden, cell), gates)[1], None

    scores = jax.lax.scan(layer, text[:-1] * w_in, (weights, biases, state))[0] * w_out + b_out
    return (text[1:] * (jnp.log(2 + jnp.exp(scores).sum(1, keepdims=True)) - scores)).mean()


def in_torch(x, state, text):
    weights, biases, (w_in, w_out, b_out) = x
    signal = text[:-1] * w_in
    for (wf, wi, wo, wc), (bf, bi, bo, bc), (hidden, cell) in zip(weights, biases, state, strict=True):
        forgets, outgates = bf.addcmul(signal, wf).sigmoid(), bo.addcmul(signal, wo).sigmoid()
        outputs = []
        for forget, outgate in zip(forgets, outgates, strict=True):
            cell = (cell * forget).addcmul(bi.addcmul(hidden, wi).sigmoid(), bc.addcmul(hidden, wc).tanh())
            hidden = outgate * cell.tanh()
            outputs.append(hidden)
        signal = torch.stack(outputs)
    scores = b_out.addcmul(signal, w_out)
    return (text[1:] * ((2 + scores.exp().sum(1, keepdim=True)).log() - scores)).mean()
