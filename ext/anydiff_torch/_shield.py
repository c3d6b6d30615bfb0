"""A graph break for `torch.compile`. It is a module of its own because importing it imports the compiler."""

from collections.abc import Callable
from typing import Any

import torch


def _call(f: Callable[..., Any], *args: Any) -> Any:
    return f(*args)


shielded: Callable[..., Any] = torch.compiler.disable(_call)
