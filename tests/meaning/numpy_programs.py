"""Seeded random programs in plain NumPy, as source text.

Each variable is an array of four floats, and many share memory. Every step is smooth away from a set of measure
zero and keeps its values moderate, so that differences of a program are accurate at a random point.
"""

import random
import re

SIZE = 4

PRELUDE = """\
import numpy as np

DATA = np.array([0.3, -1.1, 0.7, 0.5])
GAPS = np.array([[0.1, 0.2], [np.nan, 1], [0.5, -1], [1, 0]])
MATRIX = np.cos(np.arange(16.0)).reshape(4, 4) / 2
"""

# In the templates, `a` and `b` are variables, `c` is a number, `i` and `j` are indices, and `s` is a scalar.
# `t` is a threshold, which no entry meets exactly unless by chance.
SCALARS = [
    "{a}.var()",
    "{a}.var(ddof=1)",
    "{a}.std()",
    "{a}[1:].std()",
    "{a}.mean()",
    "{a}.sum() / 4",
    "{a}.dot({b}) / 4",
    "np.tanh({a}).prod()",
    "{a}.max()",
    "{a}.reshape(2, 2).min(0)[1]",
    "{a}.reshape(2, 2).trace()",
    "{a}[{i}]",
    "{a}.item({i})",
    "{a}[{a} > {t}].sum()",
    "{a}[{b}.argmax()]",
    "np.median({a})",
    "max({a}[{i}], {b}[{j}])",
    "{a}.size / 8",
]
NEW_ARRAYS = [
    "{a} + {c} * {b}",
    "{a} * np.sin({b})",
    "{a} * ({s})",
    "{a} - ({s})",
    "{a} * {b}.var()",
    "{a} / (1 + {b}.std())",
    "{a} / (1 + {b} ** 2)",
    "DATA * {a} + {c}",
    "MATRIX.dot({a})",
    "{a}.cumsum(0) / 2",
    "np.tanh({a}).cumprod()",
    "{a}.reshape(2, 2).cumsum(1).ravel()",
    "{a}.clip(-0.6, 0.9)",
    "{a}.clip(min={t})",
    "{a}.copy()",
    "{a}.reshape(2, 2).T.flatten()",
    "{a}.reshape(2, 2).T.ravel()",
    "{a}.reshape(2, 2).var(axis=0).repeat(2)",
    "({a}.reshape(2, 2) @ np.tanh({b}).reshape(2, 2)).ravel()",
    "{a}.take([{i}, {j}, 0, 2])",
    "{a}[[{j}, 3, {i}, 1]]",
    "{a}[{b}.argsort(kind='stable')]",
    "np.where({a} > {t}, {b}, {c} * {a})",
    "np.where({a} > 0.21, np.sqrt({a}), {b})",
    "np.where({a}[::-1] > 0.21, np.sqrt({a})[::-1] * {b}, {b})",
    "np.nan_to_num(np.sqrt({a} - {t}).reshape(2, 2).T * {b}[:2]).ravel()",
    "np.nansum((({a}[:, None] - GAPS) ** 2).sum(1) * np.tanh({b})[:, None], 1) / 8",
    "np.array([{a}[{i}], {c}, {s}, {b}[{j}]])",
    "np.concatenate([{a}[2:], {b}[:2]])",
    "np.zeros(4)",
    "DATA.copy()",
    "np.ones_like({a})",
]
VIEWS = [
    "{a}",
    "{a}[:]",
    "{a}[::-1]",
    "{a}.T",
    "{a}.reshape(2, 2).reshape(-1)",
    "{a}.ravel()",
    "np.asarray({a})",
]
WRITES = [
    "{a} += {c} * {b}",
    "{a} -= {s}",
    "{a} *= np.cos({b})",
    "{a} /= 2 + np.sin({b})",
    "{a}[{i}] = {s}",
    "{a}[{i}] += {b}[{j}]",
    "{a}[{i}], {b}[{j}] = {b}[{j}], {a}[{i}]",
    "{a}[1:] += {b}[:-1]",
    "{a}[::2] = {b}[1::2]",
    "{a}[[{i}, {j}]] += {b}[:2]",
    "{a}.reshape(2, 2)[:, 0] *= np.tanh({b}[2:])",
    "{a}.reshape(2, 2).T[0] = {c}",
    "{a}[{b} > {t}] = {s}",
    "{a}[{a} < {t}] *= {c}",
    "mask = {b} > {t}; {a}[mask] -= {b}[mask]",
    "np.add({a}, np.sin({b}), out={a})",
    "np.add.at({a}, [{i}, {i}, {j}], {b}[:3] / 2)",
    "{a}.clip(-0.8, 0.7, out={a})",
    "{a}.sort()",
    "for k in range(1, 4): {a}[k] += {c} * {a}[k - 1]",
    "for row in {a}.reshape(2, 2): row -= {c} * row.var()",
    "if {s} > {t}: {a} += np.sin({b})",
]

# One call of `np` would give a program away as NumPy's. The rest also runs on tensors, with another meaning.
NUMPY_ONLY = re.compile(r"np\.|DATA|MATRIX|::-1|ddof|out=|\.(size|item|copy|take|repeat|argsort|T\b)|min\(0")
AMBIGUOUS = re.compile(r"var|std|^{a} .=")


class Program:
    """`source` defines `f(x)`. Some steps lie in helpers, which `f` reaches only through other objects.

    A program with an even seed has only operators and methods, and all its steps lie in helpers.
    """

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._variables = ["v0", "v1"]
        self._helpers = []
        self._only_methods = seed % 2 == 0
        steps = 4 if self._only_methods else 8
        lines = ["v0 = x * 1.0", "v1 = x * (x - 1)", *(self._step() for _ in range(steps))]
        terms = [
            f"({v} / (2 + {v} ** 2))[{n % 2} :].sum() * {v}[{n % SIZE}]"
            for n, v in enumerate(self._variables)
        ]
        body = "".join(f"    {line}\n" for line in [*lines, f"return {' + '.join(terms)}"])
        self.source = "\n".join([PRELUDE, *self._helpers, f"def f(x):\n{body}"])

    def function(self):
        names = {"__name__": "program"}
        exec(compile(self.source, "program.py", "exec"), names)
        return names["f"]

    def _choice(self, templates):
        if not self._only_methods:
            return self._random.choice(templates)
        shared = [t for t in templates if not NUMPY_ONLY.search(t)]
        return self._random.choices(shared, [4 if AMBIGUOUS.search(t) else 1 for t in shared])[0]

    def _filled(self, template, a, b):
        pick = self._random
        values = {
            "a": a,
            "b": b,
            "c": round(pick.uniform(-1, 1), 2),
            "t": round(pick.uniform(-0.5, 0.8), 3) + 1 / 4096,
            "i": pick.randrange(SIZE),
            "j": pick.randrange(SIZE),
        }
        return template.format(s=self._choice(SCALARS).format(**values), **values)

    def _step(self):
        pick = self._random
        templates = pick.choices([NEW_ARRAYS, VIEWS, WRITES], [4, 2, 4])[0]
        template, writes = self._choice(templates), templates is WRITES
        a, b = pick.choices(self._variables, k=2)
        if not self._only_methods and pick.random() < 0.6:
            code = self._filled(template, a, b)
        else:
            body = self._filled(template, "a", "b")
            code = f"{self._helper(body if writes else f'return {body}')}({a}, {b})"
        if writes:
            return code
        self._variables.append(f"v{len(self._variables)}")
        return f"{self._variables[-1]} = {code}"

    def _helper(self, body):
        """Defines a function of `a` and `b`, and returns an expression for it."""
        n = len(self._helpers)
        method = f"class Part{n}:\n    def {{}}(self, a, b):\n        {body}\npart{n} = Part{n}()\n"
        function = f"def helper{n}(a, b):\n    {body}\n"
        definition, expression = self._random.choice(
            [
                (method.format("apply"), f"part{n}.apply"),
                (method.format("__call__"), f"part{n}"),
                (f"{function}table{n} = {{'step': helper{n}}}\n", f"table{n}['step']"),
                (f"{function}class Box{n}:\n    steps = [helper{n}]\n", f"Box{n}.steps[0]"),
            ]
        )
        self._helpers.append(definition)
        return expression
