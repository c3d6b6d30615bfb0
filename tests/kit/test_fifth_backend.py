"""The example backend lives in a package of its own, and is found and checked as any other would be."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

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


def test_it_is_found_by_its_entry_point_and_passes_check_backend(tmp_path):
    install(tmp_path)
    code = """if True:
        import anydiff as ad
        assert "dual" in [backend.name for backend in ad.available_backends()]
        report = ad.testing.check_backend("dual")
        assert all("cannot host" in str(row.exception) for row in report.rows if row.exception)
        print(len(report.rows) - 2 * len(ad.testing.scenarios()), sum(bool(r.exception) for r in report.rows))
    """
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == ["0", "2"], done.stderr


def test_it_imports_only_the_extension_api():
    nodes = list(ast.walk(ast.parse((PACKAGE / "anydiff_dual.py").read_text())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert [module for module in modules if module.startswith("anydiff")] == ["anydiff.extend"]
