"""Five tasks of ADBench and GradBench, written from their definitions, on seeded synthetic data.

Each module has the objective three times: `portable(xp, x, *args)`, and `in_jax` and `in_torch` as a user of
that framework would write it. `inputs(**size)` gives `(x, *args)`, and `DERIVATIVE` names what is wanted.
"""

from tasks import bundle_adjustment, gmm, kmeans, lstm, ode

TASKS = {"GMM": gmm, "Bundle adjustment": bundle_adjustment, "LSTM": lstm, "k-means": kmeans, "ODE": ode}
