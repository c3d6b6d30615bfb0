"""`jax.jit` without the optimisations, since compiling is what takes these tests their time."""

import functools

import jax

OPTIONS = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


@functools.cache
def _is_known(option):
    try:
        jax.jit(lambda: 0, compiler_options={option: OPTIONS[option]})()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def quick_jit(f):
    return jax.jit(f, compiler_options={option: OPTIONS[option] for option in OPTIONS if _is_known(option)})
