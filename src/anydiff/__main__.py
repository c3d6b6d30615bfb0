"""`python -m anydiff` lists each backend with its version, or with the command that installs it."""

from importlib import metadata

from anydiff._protocol.registry import is_installed, registered


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return package


def main() -> None:
    print(_version("anydiff"))
    for name, cls in registered().items():
        state = (
            _version(cls.requires or "numpy")
            if is_installed(cls)
            else f"not installed: {cls.install_command()}"
        )
        print(f"  {name:<12} {state}")


if __name__ == "__main__":
    main()
