"""Every example in the README, the manual and the docstrings runs."""

import ast
import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import anydiff
from support import HAS_TORCH

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()
]
MODULES = [
    module.name
    for package in ("anydiff", "anydiff_finitediff")
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    if ">>> " in Path(module.module_finder.find_spec(module.name).origin).read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs_in_order(page, tmp_path, monkeypatch):
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec(compile(script.read_text(), script, "exec"), {"__name__": "page"})


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_give_what_they_show(name):
    # They are read from the source, since doctest passes over a public name whose `__module__` is the package.
    nodes = ast.walk(ast.parse(inspect.getsource(importlib.import_module(name))))
    texts = [
        ast.get_docstring(n) for n in nodes if isinstance(n, (ast.Module, ast.ClassDef, ast.FunctionDef))
    ]
    tests = [
        doctest.DocTestParser().get_doctest(t or "", {"__name__": "example"}, name, name, 0) for t in texts
    ]
    assert any(test.examples for test in tests)
    for test in tests:
        # Without torch, an example that needs it is passed over, and the others must still hold.
        if HAS_TORCH or not any("torch" in example.source.lower() for example in test.examples):
            assert not doctest.DocTestRunner().run(test).failed


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in anydiff.__all__ if not re.search(rf"\b{name}\b", reference)] == []


def test_the_architecture_names_files_that_exist():
    names = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs" / "architecture.md").read_text())
    paths = [
        "/".join(path.relative_to(ROOT).parts) + "/" * path.is_dir()
        for folder in ("src", "ext", "tests", "benchmarks")
        for path in (ROOT / folder, *(ROOT / folder).rglob("*"))
    ]
    assert names and [name for name in names if not any(f"/{p}".endswith(f"/{name}") for p in paths)] == []


def test_the_readme_gives_the_command_that_ci_runs():
    assert (ROOT / ".ci" / "run").read_text().splitlines()[-1] in (ROOT / "README.md").read_text()
