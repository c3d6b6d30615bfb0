"""The fixture `ad_backend` and the option `--ad-backends`, in pytest runs of their own."""

import os
import re
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

import anydiff as ad

USES_FIXTURE = """
import sys
import pytest
import anydiff as ad

def test_each(ad_backend):
    assert isinstance(ad_backend, ad.Backend)
    assert not {"jax", "torch", "autograd"} & set(sys.modules)

@pytest.mark.ad_exact
def test_exact(ad_backend):
    pass

@pytest.mark.parametrize("ad_backend", ["complexstep"], indirect=True)
def test_own_choice(ad_backend):
    assert ad_backend == ad.ComplexStep()
"""


def run(folder, source, *options):
    (folder / "test_it.py").write_text(source)
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-v", "-p", "anydiff_pytest", *options],
        cwd=folder,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )


def test_the_plugin_has_an_entry_point():
    assert "anydiff_pytest" in [entry.value for entry in entry_points(group="pytest11")]


def test_loading_the_plugin_imports_neither_anydiff_nor_numpy(tmp_path):
    done = run(tmp_path, "import sys\ndef test_it(): assert not {'anydiff', 'numpy'} & set(sys.modules)")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ([], [backend.name for backend in ad.available_backends() if backend.by_default]),
        (["--ad-backends", "AutoGrad, jax,autograd"], ["autograd", "jax"]),
        (['--ad-backends=[{"name": "jax", "mode": "forward"}, "fd"]'], ["Jax(mode='forward')", "finitediff"]),
    ],
)
def test_the_fixture_gives_the_chosen_backends_and_imports_no_framework(tmp_path, options, ids):
    done = run(tmp_path, USES_FIXTURE, *options)
    assert done.returncode == 0, done.stdout
    assert re.findall(r"test_each\[(.*)\] PASSED", done.stdout) == ids
    exact = [name for name in ids if name not in ("finitediff", "complexstep")]
    assert re.findall(r"test_exact\[(.*)\] PASSED", done.stdout) == exact and "Warning" not in done.stdout
    assert done.stdout.count("test_own_choice") == 1


OWN_FIXTURES = """
import pytest

def test_unrelated():
    pass

class TestParams:
    @pytest.fixture(params=["a", "b"])
    def ad_backend(self, request):
        return request.param

    def test_params(self, ad_backend):
        assert ad_backend in "ab"

class TestPlain:
    @pytest.fixture
    def ad_backend(self):
        return "mine"

    def test_plain(self, ad_backend):
        assert ad_backend == "mine"

class TestExtended:
    @pytest.fixture
    def ad_backend(self, ad_backend):
        return ad_backend.name

    def test_extended(self, ad_backend):
        assert ad_backend == "finitediff"

class TestHook:
    def pytest_generate_tests(self, metafunc):
        metafunc.parametrize("ad_backend", ["c"])

    def test_hook(self, ad_backend):
        assert ad_backend == "c"
"""


def test_a_users_own_fixture_or_hook_decides_its_values(tmp_path):
    done = run(tmp_path, OWN_FIXTURES, "--ad-backends=fd")
    assert done.returncode == 0, done.stdout
    expected = ["unrelated", "params[a]", "params[b]", "plain", "extended[finitediff]", "hook[c]"]
    assert re.findall(r"::test_(\S*) PASSED", done.stdout) == expected


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("troch", "Did you mean 'torch'"),
        ("", "names no backend"),
        ("jax", "Install it with"),
        ('{"name": "second_order", "outer": "jax", "inner": "jax"}', "Install it with"),
    ],
)
def test_a_backend_that_cannot_run_stops_the_session(tmp_path, option, complaint):
    (tmp_path / "conftest.py").write_text("import sys\nsys.modules['jax'] = None")
    done = run(tmp_path, USES_FIXTURE, f"--ad-backends={option}")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and complaint in done.stderr
