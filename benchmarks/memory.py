"""Peak memory against native code, growth over many calls, scaling, and the cost of the import.

Each measurement has a process of its own. It needs Linux.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path


def kilobytes(field):
    return next(
        int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if field in line
    )


def gradients(name, n):
    """`(ours, native, x)`, each as a function that makes the gradient function."""
    import numpy as np

    import anydiff as ad

    def f(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    x = np.linspace(0, 1, n)
    if name == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        x, native = jax.numpy.asarray(x), jax.jit(jax.grad(f))
    elif name == "torch":
        import torch

        x = torch.from_numpy(x)

        def native(x):
            return torch.autograd.grad(f(x := x.detach().requires_grad_()), x)[0]
    else:
        import autograd

        native = autograd.grad(f)
    return lambda: ad.prepare(ad.gradient, f, name, x), lambda: native, x


def peak(name, side, n):
    """The memory that making and calling the gradient takes at its peak, and the time of a call."""
    *makers, x = gradients(name, int(n))
    before = kilobytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")
    gradient, times = makers[int(side)](), []
    for _ in range(4):
        start = time.perf_counter()
        float(gradient(x)[0])
        times.append(time.perf_counter() - start)
    print((kilobytes("VmHWM") - before) / 1024, min(times))


def growth(name, what):
    prepare, _, x = gradients(name, 10)
    gradient = prepare()
    run, count = (lambda: gradient(x), 100_000) if what == "calls" else (prepare, 1000)
    for _ in range(count // 10):
        run()
    before = kilobytes("VmRSS")
    for _ in range(count):
        run()
    print((kilobytes("VmRSS") - before) / 1024)


def child(*args):
    done = subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, check=True)
    return [float(word) for word in done.stdout.split()]


def import_seconds():
    """With cached bytecode, as in an installed package, even where the environment turns the cache off."""
    code = "import numpy, time; t = time.perf_counter(); import anydiff; print(time.perf_counter() - t)"
    with tempfile.TemporaryDirectory() as cache:
        return min(child("-E", "-X", f"pycache_prefix={cache}", "-c", code)[0] for _ in range(8))


def main():
    print(f"import anydiff, after numpy: {import_seconds() * 1e3:.1f} ms  target 30")
    for name in ("jax", "torch", "autograd"):
        (ours, slow), (theirs, native), (small, quick), (_, native_quick) = (
            child(__file__, "peak", name, side, n) for n in (10**7, 10**6) for side in (0, 1)
        )
        print(
            f"{name}: peak at n = 1e7 {ours:.0f} MB, native {theirs:.0f} MB, ratio {ours / theirs:.2f}  target 1.2"
        )
        print(
            f"  ten times the size: {ours / small:.1f} times the memory, {slow / quick:.1f} times the time",
            end="",
        )
        print(f" (native {native / native_quick:.1f})")
        print(f"  growth over 100,000 calls: {child(__file__, 'growth', name, 'calls')[0]:.1f} MB")
        print(
            f"  growth over 1,000 preparations: {child(__file__, 'growth', name, 'preparations')[0]:.1f} MB",
            flush=True,
        )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
