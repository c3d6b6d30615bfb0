"""`python -m anydiff` lists each backend with its version, or with why it cannot run."""

from importlib import metadata

from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import entries, is_installed, why_unavailable


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return package


def _state(entry: type[Backend] | Exception) -> str:
    if isinstance(entry, Exception):
        return f"failed to load: {type(entry).__name__}: {entry}"
    if not is_installed(entry):
        return f"not installed: {entry.install_command()}"
    if error := why_unavailable(entry()):
        return f"unavailable: {error.args[0]}"
    return _version(entry.requires or "numpy")


def main() -> None:
    print(_version("anydiff"))
    for name, entry in entries().items():
        print(f"  {name:<12} {_state(entry)}")


if __name__ == "__main__":
    main()
