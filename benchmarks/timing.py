"""Timing a call against its peers in the same run."""

import gc
import time

ROUNDS = 25
ROUND_SECONDS = 0.02


def seconds(*calls, rounds=ROUNDS):
    """The time of each call: the best of several rounds, taken in turns so that drift hits all alike."""
    repeats = []
    for call in calls:
        call()
        start = time.perf_counter()
        call()
        repeats.append(max(1, int(ROUND_SECONDS / (time.perf_counter() - start))))
    best = [float("inf")] * len(calls)
    gc.collect()
    for _ in range(rounds):
        for index, (call, count) in enumerate(zip(calls, repeats, strict=True)):
            start = time.perf_counter()
            for _ in range(count):
                call()
            best[index] = min(best[index], (time.perf_counter() - start) / count)
    return best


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
