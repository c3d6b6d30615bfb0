"""The folders import one way, lazy and type-only imports included."""

import ast
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

ROOT = Path(__file__).parent.parent
ORDER = """errors _protocol _values _kernels _namespace _program _numpy _running _wrappers _calls _composite
_solvers scipy testing""".split()  # noqa: SIM905
FACES = ("anydiff", "anydiff.extend", "anydiff.__main__", "anydiff._moved")


def name_of(path):
    return ".".join(path.with_suffix("").parts[1:]).removesuffix(".__init__")


FILES = {name_of(p.relative_to(ROOT)): p for folder in ("src", "ext") for p in (ROOT / folder).rglob("*.py")}


def imports_of(module):
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in FILES else node.module for name in names}
    return found & FILES.keys()


IMPORTS = {module: imports_of(module) for module in FILES}
CORE = [module for module in FILES if module.startswith("anydiff.") and module not in FACES]


def test_each_folder_imports_only_from_those_above_it():
    def rank(module):
        return len(ORDER) if module in FACES else ORDER.index(module.split(".")[1])

    edges = [(a, b) for a in CORE for b in IMPORTS[a] if b.partition(".")[0] == "anydiff"]
    assert edges and [(a, b) for a, b in edges if rank(b) > rank(a)] == []


def test_extensions_import_only_the_public_names():
    edges = [(a, b) for a in FILES if "ext" in FILES[a].relative_to(ROOT).parts for b in IMPORTS[a]]
    assert edges and [(a, b) for a, b in edges if b.startswith("anydiff._")] == []


def test_no_circle_of_imports_has_more_than_four_files():
    modules = [module for module in FILES if module not in FACES]
    edges = np.array([[b in IMPORTS[a] for b in modules] for a in modules])
    _, circles = connected_components(edges, connection="strong")
    largest = np.bincount(circles).argmax()
    assert (
        len(members := [m for m, circle in zip(modules, circles, strict=True) if circle == largest]) <= 4
    ), members


def test_few_handlers_catch_everything():
    assert sum(path.read_text().count("except Exception") for path in (ROOT / "src").rglob("*.py")) <= 15
