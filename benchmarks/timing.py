"""Timing a call against its peers in the same run."""

import gc
import random
import time

import numpy as np

ROUNDS = 75
ROUND_SECONDS = 0.01


def paired(times):
    """From a row of times for each round: the first call's median, and the others by their median ratio to it.

    A shared machine changes speed from one second to the next, and that cancels within a round.
    """
    times = np.asarray(times)
    return (np.median(times[:, 0]) * np.median(times / times[:, :1], axis=0)).tolist()


def seconds(*calls, rounds=ROUNDS):
    """The time of each call, from rounds that each take all the calls in a random order."""
    repeats = []
    for call in calls:
        call()
        start = time.perf_counter()
        call()
        repeats.append(max(1, int(ROUND_SECONDS / (time.perf_counter() - start))))
    times, rng = np.empty((rounds, len(calls))), random.Random(0)
    gc.collect()
    for row in times:
        for index in rng.sample(range(len(calls)), len(calls)):
            call, start = calls[index], time.perf_counter()
            for _ in range(repeats[index]):
                call()
            row[index] = (time.perf_counter() - start) / repeats[index]
    return paired(times)


def ratio(ours, *peers, rounds=ROUNDS):
    """`(our time over the fastest peer's, our time, that peer's time)`. Each call must wait for its result."""
    mine, *theirs = seconds(ours, *peers, rounds=rounds)
    return mine / min(theirs), mine, min(theirs)


def report(label, measured, target=None):
    """Print one row for what `ratio` returned. `target` is the largest ratio that is acceptable."""
    value, mine, theirs = measured
    verdict = "" if target is None else f"  target {target:.2f}  {'ok' if value <= target else 'MISSED'}"
    print(
        f"{label:<52} {mine * 1e6:>12,.1f} µs {theirs * 1e6:>12,.1f} µs  ratio {value:5.2f}{verdict}",
        flush=True,
    )
