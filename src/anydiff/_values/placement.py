"""Where a call's results belong, and bringing its arrays to one framework."""

from __future__ import annotations

from typing import Any, NamedTuple

from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import (
    at_precision,
    cast,
    convert,
    framework_of,
    leading,
    owner,
    precision,
    spec_of,
)
from anydiff.errors import UntraceableError


class Placement(NamedTuple):
    """The array library, device and precision that results take."""

    framework: Framework
    device: Any
    real: str

    @property
    def x64(self) -> bool:
        return self.real == "float64"

    def receive(self, results: Arrays, from_abroad: bool) -> Arrays:
        """`results` as this placement's arrays. One that an enclosing transformation traces stays in its framework."""
        framework, device, _ = self
        if framework is NUMPY:
            return [framework_of(a).fetch(a) for a in results]
        if from_abroad:
            return [
                a if framework_of(a).is_live(a) else convert(a, framework, device, copy=True) for a in results
            ]
        if all(map(self.holds, results)):
            return results
        return [
            a if self.holds(a) else framework.adopt(framework_of(a).export(a), device, copy=True)
            for a in results
        ]

    def holds(self, a: Array) -> bool:
        framework, device, _ = self
        return owner(a) is framework and (
            device is None or framework.device(a) == device or framework.is_traced(a)
        )


def placement_of(arrays: Arrays) -> Placement:
    """The placement that `arrays` set: that of the traced ones, else of any framework's, else NumPy's."""
    lead = arrays[0] if len(arrays) == 1 else leading(arrays)
    framework = framework_of(lead)
    specs = [spec for a in arrays if framework_of(a) is framework and (spec := framework.spec(a)).is_inexact]
    if not specs:
        return Placement(framework, framework.device(lead), framework.default_real())
    return Placement(framework, framework.device(lead), precision(specs))


def host_of(arrays: Arrays) -> Framework | None:
    """The framework that traces some of `arrays`."""
    hosts = {framework for a in arrays if (framework := owner(a)) and framework.is_traced(a)}
    if len(hosts) > 1:
        first, second = sorted(host.name for host in hosts)[:2]
        raise UntraceableError(
            f"`<f>` was given values traced by {first} and values traced by {second}.",
            "Let one framework enter the other only through the arguments of `DifferentiateWith`.",
        )
    return hosts.pop() if hosts else None


def place(
    arguments: Arguments, arrays: Arrays, placement: Placement, target: Framework
) -> tuple[Arguments, list[Array]]:
    """Give the precision of `placement` to the arrays of other libraries than its own, or for constants, `target`."""
    count, x = len(arguments.x.slots), arguments.x

    def keeps(index: int, framework: Framework) -> bool:
        if index < count:
            return framework is placement.framework
        return framework is target or (framework is not NUMPY and framework.is_traced(arrays[index]))

    result = [
        a if (framework := owner(a)) is None or keeps(i, framework) else at_precision_of(placement, a)
        for i, a in enumerate(arrays)
    ]
    if placement.framework is not NUMPY and any(
        a is not b for a, b in zip(result[:count], arrays, strict=False)
    ):
        arguments = arguments._replace(x=x._replace(specs=tuple(map(spec_of, result[:count]))))
    return arguments, result


def at_precision_of(placement: Placement, a: Array) -> Array:
    dtype = at_precision(spec_of(a), placement.real).dtype
    if dtype == "bfloat16":  # NumPy lacks it.
        a = convert(a, placement.framework, placement.device)
    return cast(a, dtype)
