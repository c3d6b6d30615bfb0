"""The example backend lives in a package of its own, and is found and checked as any other would be."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "examples" / "anydiff_dual"


def install(site):
    """Lay the package out as an installer would, from its own pyproject.toml."""
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    shutil.copy(PACKAGE / "anydiff_dual.py", site)
    info = site / f"anydiff_dual-{project['version']}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    (info / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in project["entry-points"].items()
        )
    )


def run_installed(site, code):
    """In a process of its own, as a backend that is once defined stays known."""
    install(site)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-W", "error", "-c", code],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )


def test_it_is_found_by_its_entry_point_and_passes_check_backend(tmp_path):
    code = """if True:
        import anydiff as ad
        assert "dual" in [backend.name for backend in ad.available_backends()]
        missing = str(ad.testing.check_backend("dual")).splitlines()[-1]
        assert missing.startswith("Missing:") and "`exp`" in missing and "hosting" in missing
        assert "`sin`" not in missing
        report = ad.testing.check_backend("dual", ad.testing.scenarios())
        assert all("cannot host" in str(row.exception) for row in report.rows if row.exception)
        print(len(report.rows) - 2 * len(ad.testing.scenarios()), sum(bool(r.exception) for r in report.rows))
    """
    done = run_installed(tmp_path, code)
    assert done.stdout.split() == ["0", "2"], done.stderr


@pytest.mark.parametrize(
    ("body", "derivative"),
    [
        ("np.sum(np.stack((x, 2 * x)))", [3, 3]),
        ("np.sum(np.concatenate((x[None], 2 * x[None])))", [3, 3]),
        ("np.sum(x, initial=2.0)", [1, 1]),
    ],
)
def test_it_is_right_on_other_ways_to_call_its_functions(tmp_path, body, derivative):
    code = f"import anydiff as ad, numpy as np; print(*ad.gradient(lambda x: {body}, 'dual', [1.0, 2.0]))"
    done = run_installed(tmp_path, code)
    assert list(map(float, done.stdout.split())) == derivative, done.stderr


def test_it_imports_only_the_extension_api():
    nodes = list(ast.walk(ast.parse((PACKAGE / "anydiff_dual.py").read_text())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert [module for module in modules if module.startswith("anydiff")] == ["anydiff.extend"]
