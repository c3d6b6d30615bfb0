"""torch inside another framework's compiled code, on that code's own memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from anydiff.extend import Arrays, Flat


def on_buffers(platform: str) -> Callable[[Flat, Arrays, Arrays, int | None], None] | None:
    gpu = "rocm" if torch.version.hip else "cuda"
    return _run if platform == "cpu" or (platform == gpu and torch.cuda.is_available()) else None


def _view(buffer: Any) -> torch.Tensor:
    return from_dlpack(buffer.__dlpack__())


def _run(f: Flat, inputs: Arrays, outputs: Arrays, stream: int | None) -> None:
    views = list(map(_view, inputs))
    device = views[0].device
    # torch keeps to its own stream, since `f` may use tensors that it made there before.
    if stream is not None:
        torch.cuda.ExternalStream(stream, device).synchronize()
    try:
        results = f([view.clone() for view in views])  # It may keep what it is given.
        for output, result in zip(outputs, results, strict=True):
            _view(output).copy_(result)
    finally:
        if stream is not None:
            torch.cuda.current_stream(device).synchronize()
