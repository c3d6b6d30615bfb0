"""Train a torch layer through a simulator that is written in JAX.

The layer is given a target distance and picks a launch speed. The simulator flies a projectile with air
drag, and torch's `loss.backward()` gets its gradient from JAX.
"""

import jax
import jax.numpy as jnp
import torch

import anydiff as ad


def fly(speed):
    """How far each projectile gets in one second."""

    def step(state, _):
        position, velocity = state
        return (position + 0.02 * velocity, velocity - 0.02 * 0.1 * velocity * jnp.abs(velocity)), None

    return jax.lax.scan(step, (jnp.zeros_like(speed), speed), length=50)[0][0]


def main(steps=300):
    torch.manual_seed(0)
    simulate = ad.DifferentiateWith(fly, ad.Jax(compile=True))
    layer = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
    targets = torch.linspace(1, 3, 16)[:, None]
    losses = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = ((simulate(layer(targets)) - targets) ** 2).mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step % 50 == 0 or step == steps - 1:
            print(f"step {step:>3}  loss {losses[-1]:.6f}")
    return losses


if __name__ == "__main__":
    main()
