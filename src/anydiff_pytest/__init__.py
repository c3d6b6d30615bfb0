"""anydiff's pytest plugin. Every pytest run loads it, so it imports anydiff only when a test asks.

For the same reason it uses nothing that pytest 6 lacks.
"""

from __future__ import annotations

import functools
import json
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from anydiff import Backend


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("anydiff").addoption(
        "--ad-backends",
        metavar="SPECS",
        help="the backends for the fixture ad_backend: names with commas between them, or a JSON list of "
        "specs (default: those installed, but for any that must be named)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ad_exact: give the fixture ad_backend only the exact backends")
    _chosen(config)  # A wrong option stops the run before any test.


def _chosen(config: pytest.Config) -> list[Backend] | None:
    option = config.getoption("--ad-backends")
    return None if option is None else _parse(option.strip())


@functools.cache
def _parse(option: str) -> list[Backend]:
    """A backend that is named must be there: skipping its tests would pass for success."""
    import anydiff as ad
    from anydiff._protocol.registry import is_installed

    try:
        specs = json.loads(option) if option.startswith(("[", "{")) else option.replace(",", " ").split()
        backends = [ad.backend(spec) for spec in (specs if isinstance(specs, list) else [specs])]
        parts = [part for backend in backends for part in backend.second_order()]
    except (ValueError, ad.BackendUnavailableError) as error:
        raise pytest.UsageError(f"--ad-backends: {error}") from None
    if not backends:
        raise pytest.UsageError("--ad-backends names no backend. Give it a list such as jax,torch.")
    for part in parts:
        if not is_installed(type(part)):
            raise pytest.UsageError(
                f"--ad-backends: {part} is not installed. Install it with: {part.install_command()}"
            )
    return list(dict.fromkeys(backends))


def _marker_gives_values(metafunc: pytest.Metafunc) -> bool:
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0] if marker.args else marker.kwargs["argnames"]
        if "ad_backend" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


def _hook_gave_values(metafunc: pytest.Metafunc) -> bool:
    """A user's own `pytest_generate_tests` runs before a plugin's."""
    return any("ad_backend" in call.indices for call in getattr(metafunc, "_calls", ()))


def _fixture_wants_values(metafunc: pytest.Metafunc) -> bool:
    """A user's own `ad_backend` does only if it has no `params`, and asks for `request` or for the one it overrides."""
    for fixture in reversed(getattr(metafunc, "_arg2fixturedefs", {}).get("ad_backend", ())):
        if fixture.params is not None:
            return False
        if "ad_backend" not in fixture.argnames:
            return "request" in fixture.argnames
    return True


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "ad_backend" not in metafunc.fixturenames or not _fixture_wants_values(metafunc):
        return
    if _marker_gives_values(metafunc) or _hook_gave_values(metafunc):
        return
    import anydiff as ad

    backends = _chosen(metafunc.config) or [each for each in ad.available_backends() if each.by_default]
    if metafunc.definition.get_closest_marker("ad_exact"):
        backends = [each for each in backends if all(part.exact for part in each.second_order())]
    ids = [backend.name if len(backend.to_dict()) == 1 else str(backend) for backend in backends]
    metafunc.parametrize("ad_backend", backends, ids=ids, indirect=True)


@pytest.fixture
def ad_backend(request: pytest.FixtureRequest) -> Backend:
    """Each installed anydiff backend that is used `by_default`, in turn; or those that `--ad-backends` names.

    A test that is marked `ad_exact` gets only the exact ones.
    """
    import anydiff as ad

    return ad.backend(request.param)
