"""Looking up a framework's private names, any of which its next release may drop."""

from __future__ import annotations

import pkgutil
from typing import Any, NoReturn

from anydiff.errors import BackendUnavailableError


class Internals:
    """The private names that an extension uses. Look each up once, at import, so that using it costs nothing.

    A name is written as in an entry point: `"package.module:attribute.attribute"`.

    Attributes:
        found: For each name that was looked up, whether it exists.
    """

    def __init__(self, package: str, version: str) -> None:
        self._package, self._version = package, version
        self.found: dict[str, bool] = {}

    def find(self, name: str, fallback: Any = None) -> Any:
        """The object called `name`, or `fallback` if there is none."""
        try:
            value = pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            self.found[name] = False
            return fallback
        self.found[name] = True
        return value

    def require(self, name: str, feature: str) -> Any:
        """The object called `name`, or else a function that raises `BackendUnavailableError` when called.

        `feature` is what cannot be done without it, such as `"Compiling"`.
        """
        return self.find(name, self.refusal(name, feature))

    def refusal(self, name: str, feature: str) -> Any:
        """A function that raises `BackendUnavailableError`, to stand for the missing `name`."""

        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise BackendUnavailableError(
                f"{feature} needs `{name.replace(':', '.')}`, which {self._package} {self._version} lacks.",
                f"Upgrade anydiff, or install a version of {self._package} that its manual lists as tested.",
            )

        return refuse
