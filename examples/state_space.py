"""Fit a state-space model that is a plain NumPy class, and sample its posterior by Hamiltonian Monte Carlo.

The Kalman filter is an ordinary loop that skips missing data. `prepare` compiles its gradient, which then costs a
fraction of one run of the filter, so that thousands of leapfrog steps take about a second.
"""

import numpy as np

import anydiff as ad

NAMES = "persistence", "shock", "noise"
TRUTH = 0.9, 0.5, 0.8


class NoisyAutoregression:
    """A hidden level that decays and is shocked, seen through noise. Its parameters are unconstrained."""

    def __init__(self, observations):
        self.observations = observations

    @staticmethod
    def constrained(theta):
        return np.tanh(theta[0]), np.exp(theta[1]), np.exp(theta[2])

    def predict(self, persistence, shock):
        self.mean = persistence * self.mean
        self.variance = persistence**2 * self.variance + shock**2

    def update(self, y, noise):
        """Take in one observation, and return its negative log-likelihood."""
        error, spread = y - self.mean, self.variance + noise**2
        gain = self.variance / spread
        self.mean += gain * error
        self.variance *= 1 - gain
        return 0.5 * (np.log(2 * np.pi * spread) + error**2 / spread)

    def energy(self, theta):
        """The negative log-posterior, with normal priors."""
        persistence, shock, noise = self.constrained(theta)
        self.mean, self.variance = 0.0, shock**2 / (1 - persistence**2)
        total = np.sum(theta**2) / 8
        for y in self.observations:
            self.predict(persistence, shock)
            if not np.isnan(y):
                total += self.update(y, noise)
        return total


def simulate(length, rng):
    persistence, shock, noise = TRUTH
    levels = np.zeros(length)
    for t in range(1, length):
        levels[t] = persistence * levels[t - 1] + shock * rng.standard_normal()
    return np.where(rng.random(length) < 0.1, np.nan, levels + noise * rng.standard_normal(length))


def sample(energy_and_force, start, scale, draws, rng, step=0.5, leaps=4):
    """`scale` takes a standard normal to roughly the posterior's spread."""
    theta, (energy, force), samples = start, energy_and_force(start), []
    for _ in range(draws):
        momentum = rng.standard_normal(len(theta))
        position, new_force, before = theta, force, energy + momentum @ momentum / 2
        for _ in range(leaps):
            momentum = momentum - step / 2 * scale.T @ new_force
            position = position + step * scale @ momentum
            new_energy, new_force = energy_and_force(position)
            momentum = momentum - step / 2 * scale.T @ new_force
        if np.log(rng.random()) < before - new_energy - momentum @ momentum / 2:
            theta, energy, force = position, new_energy, new_force
        samples.append(theta)
    return np.array(samples)


def main(length=600, draws=2000):
    rng = np.random.default_rng(0)
    model = NoisyAutoregression(simulate(length, rng))
    mode = ad.scipy.minimize(model.energy, np.array([0.5, 0.0, 0.0])).x
    curvature = ad.prepare(ad.hessian, model.energy, ad.Auto(), mode)(mode)
    energy_and_force = ad.prepare(ad.value_and_gradient, model.energy, ad.Auto(), mode)
    print(energy_and_force)
    samples = sample(energy_and_force, mode, np.linalg.cholesky(np.linalg.inv(curvature)), draws, rng)
    for name, truth, values in zip(NAMES, TRUTH, model.constrained(samples.T), strict=True):
        print(f"{name:<12} {values.mean():.3f} ± {values.std():.3f}   true value {truth}")
    return model, mode, samples


if __name__ == "__main__":
    main()
