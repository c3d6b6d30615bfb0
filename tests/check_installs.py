"""Installs a wheel, an sdist and a git URL into clean environments, with each extra alone, and runs the main job."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main():
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)

        def run(*command):
            return subprocess.run(command, cwd=work, check=True, stdout=subprocess.PIPE, text=True).stdout

        run(sys.executable, "-m", "build", "--outdir", work, ROOT)
        shutil.copy(ROOT / "examples" / "steady_state.py", work)
        sources = [
            next(work.glob("*.whl")).as_uri(),
            next(work.glob("*.tar.gz")).as_uri(),
            f"git+file://localhost{ROOT.as_posix()}",
        ]
        for extra in ("", "jax", "torch", "autograd", "casadi"):
            run(sys.executable, "-m", "venv", "--clear", "env")
            python = work / "env" / "bin" / "python"
            for source in sources:
                package = f"anydiff[{extra}] @ {source}" if extra else f"anydiff @ {source}"
                # SciPy is for the example, which solves with it.
                run(python, "-m", "pip", "install", "-q", "-c", ROOT / "constraints.txt", package, "scipy")
                rows = run(python, "steady_state.py").split("and time\n")[1].splitlines()[1:]
                assert [row.split("(")[0].lower() for row in rows] == [
                    *filter(None, [extra]),
                    "finitediff",
                ], rows
                assert all(float(row.split()[1]) < 1e-6 for row in rows), rows
                print(f"ok: {source.rpartition('/')[2]} [{extra}]", flush=True)
                run(python, "-m", "pip", "uninstall", "-q", "-y", "anydiff")


if __name__ == "__main__":
    main()
