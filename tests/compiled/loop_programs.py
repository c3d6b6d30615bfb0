"""Random programs with loops and branches, as source. Each defines `f(x, data)` for 4 parameters and 24 data."""

import math
import random

import numpy as np

SCALARS = ["a", "b", "c", "model.state"]
TARGETS = ["u[i]", "v[j]", "table[j % 6, i]", "u[0]"]
PROLOGUE = """
class Model:
    def __init__(self, x):
        self.state, self.gain = 0.3, x[3]

    def step(self, value):
        if value > self.state:
            self.state = 0.5 * (self.state + value * self.gain)
            return value
        self.state = self.state * 0.9
        return -value

def bend(value):
    if value < -0.2:
        return math.exp(value)
    elif value < 0.4 and not value > 0.1:
        return value * value
    return np.sqrt(value + 0.3)

def f(x, data):
    a, b, c, count = x[0], 0.5, x[1] * x[2], 0
    u, v, table = np.zeros(24), x[0] * np.cos(np.arange(24.0)), np.ones((6, 24)) * x[1]
    history, model, i, j = [x[2], 0.25], Model(x), 3, 1
"""
EPILOGUE = """
    total = np.sum(np.sin(u) * data) + v @ v + np.sum(table * data) + np.mean(np.array(history) ** 2)
    return total + a + b * c + model.state * count + sum(history[::3])
"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        chosen = self.random.choice(choices)
        return chosen() if callable(chosen) else chosen

    def atom(self):
        indexed = [
            "u[i]",
            "u[i - 1]",
            "v[j]",
            "v[23 - i]",
            "data[i]",
            "FIXED[j]",
            "table[j % 6, i]",
            "x[i % 4]",
        ]
        return self.pick(
            *SCALARS, *indexed, "history[-1]", "history[-2]", "x[0]", "x[1]", "x[2]", "0.7", "0.1 * i"
        )

    def value(self, depth=2):
        if not depth:
            return self.atom()

        def part():
            return self.value(depth - 1)

        return self.pick(
            self.atom,
            lambda: f"np.sin({part()} + {part()})",
            lambda: f"math.tanh({part()} * {part()})",
            lambda: f"0.5 * ({part()} - {part()})",
            lambda: f"({part()} if {self.test(0)} else {part()})",
            lambda: f"{self.pick('min', 'max')}({part()}, {self.threshold()})",
            lambda: f"np.cos(bend({part()}))",
            lambda: f"model.step({part()})",
        )

    def threshold(self):
        """No value is ever equal to it, so that the function is smooth at each point that is tried."""
        return f"{self.random.uniform(-0.5, 0.8):.7f}"

    def test(self, depth=1):
        plain = [
            lambda: f"{self.atom()} > {self.threshold()}",
            lambda: f"-0.31234 < {self.atom()} < {self.threshold()}",
            lambda: f"i % {self.pick(2, 3, 5)} == 0",
            lambda: f"FIXED[i] < {self.threshold()}",
        ]
        joined = [
            lambda: f"({self.test(0)} {self.pick('and', 'or')} {self.test(0)})",
            lambda: f"not {self.test(0)}",
        ]
        return self.pick(*plain, *joined * depth)

    def statement(self, depth, loops):
        simple = [
            lambda: [f"{self.pick(*SCALARS)} = {self.value()}"],
            lambda: [f"{self.pick(*SCALARS)} += 0.1 * {self.value(1)}"],
            lambda: [f"{self.pick(*TARGETS)} {self.pick('=', '+=')} 0.3 * {self.value()}"],
            lambda: [f"history.append({self.value()})"],
            lambda: ["count += 1"],
            lambda: [f"v[1:-1] += 0.1 * np.sin(v[2:] - v[:-2] * {self.atom()})"],
            lambda: [f"table[1:, 1:-1] = 0.5 * np.tanh(table[:-1, 2:] + {self.atom()})"],
            lambda: [f"u = np.sin(u + v * {self.atom()})"],
            lambda: [f"table[j % 6] = 0.5 * u + {self.atom()}"],
            lambda: [f"a, b = b, {self.value(1)}"],
            lambda: [f"c = sum(np.sin(w * {self.atom()}) if w > 0 else 0.0 for w in data[:3]) / 3"],
        ]
        if not depth:
            return self.pick(*simple)

        def block(loops=loops):
            lines = [
                line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth - 1, loops)
            ]
            return ["    " + line for line in lines]

        nested = [
            lambda: [f"if {self.test()}:", *block()],
            lambda: [f"if {self.test()}:", *block(), "else:", *block()],
            lambda: [f"if {self.test()}:", *block(), f"elif {self.test()}:", *block(), "else:", *block()],
        ] * 2
        if loops:
            nested += [lambda: [f"if {self.test()}:", f"    {self.pick('continue', 'continue', 'break')}"]]
        if loops == 1:
            nested += [lambda: [f"for j in {self.pick('range(i)', 'range(10)', 'range(3)')}:", *block(2)]] * 3
        if not loops:
            heads = "i in range(24)", "i in range(23, 0, -1)", "i, b in enumerate(data)", "i in range(2, 14)"
            nested = [lambda: [f"for {self.pick(*heads)}:", *block(1), *block(1)]] * 5
            nested += [lambda: ["i = 0", "while i < 20:", "    i += 1", *block(2)]]
            nested += [lambda: [f"while abs(a) > ({self.threshold()}) ** 2 + 0.2:", "    a = 0.7 * a"]]
            return self.pick(*nested, *nested, *simple[:4])
        return self.pick(*nested, *simple)


def source_of(seed, depth=2):
    writer = Writer(seed)
    lines = [line for _ in range(2) for line in writer.statement(depth, 0)]
    return PROLOGUE + "\n".join("    " + line for line in lines) + EPILOGUE


def function_of(seed, depth=2):
    names = {"np": np, "math": math, "FIXED": np.random.default_rng(seed).uniform(-1, 1, 24)}
    exec(source_of(seed, depth), names)
    return names["f"]
