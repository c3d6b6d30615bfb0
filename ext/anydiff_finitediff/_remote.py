"""Running evaluations on an executor, with the function and its constants sent as seldom as can be."""

from __future__ import annotations

import functools
import importlib
import os
import pickle
import queue
import tempfile
import uuid
import weakref
from collections.abc import Generator, Iterable
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from anydiff.extend import Arrays, Flat, errors
from anydiff_finitediff import _estimates

_IN_FLIGHT = 1024
_INLINE_BYTES = 2**16
"""A larger function reaches a process pool through a file."""
_DASK_BYTES = 2**22
"""Dask warns about a task much larger than this."""


class Remote:
    """One function on one executor."""

    def __init__(self, executor: Executor, f: Flat) -> None:
        self._executor = executor
        self._f: Any
        if type(executor).__module__.startswith("distributed.") and hasattr(executor, "_client"):
            self._f = _on_cluster(executor._client, _dumps(f))
        else:
            self._f = _Parcel(f, local=isinstance(executor, ProcessPoolExecutor))

    def map(self, points: Iterable[Arrays]) -> Generator[tuple[int, Arrays | Exception]]:
        """Each point's index with its result or exception, as they finish. Closing it cancels the rest."""
        pending: dict[Future[Arrays], int] = {}
        finished: queue.SimpleQueue[Future[Arrays]] = queue.SimpleQueue()

        def collect() -> tuple[int, Arrays | Exception]:
            future = finished.get()
            error = future.exception()
            return pending.pop(future), error if isinstance(error, Exception) else future.result()

        try:
            for index, xs in enumerate(points):
                future = self._executor.submit(_probe, self._f, xs)
                pending[future] = index
                future.add_done_callback(finished.put)
                while len(pending) >= _IN_FLIGHT or not finished.empty():
                    yield collect()
            while pending:
                yield collect()
        finally:
            for future in pending:
                future.cancel()


def _probe(f: Flat, xs: Arrays) -> Arrays:
    with _estimates.probing():
        return f(xs)


def _dumps(f: Flat) -> bytes:
    try:
        return bytes(importlib.import_module("cloudpickle").dumps(f))
    except Exception:  # It is not installed, or it met a global that plain pickle leaves to the worker.
        try:
            return pickle.dumps(f)
        except Exception as error:
            raise errors.BackendConfigError(
                f"`<f>` or one of its arguments cannot be sent to the executor's processes: {error}",
                "Define it at the top level of a module, install cloudpickle for lambdas and closures, "
                "or use a ThreadPoolExecutor.",
            ) from error


def _on_cluster(client: Any, payload: bytes) -> Any:
    """A Dask future for the function. It is a task, as scattered data dies with the worker that holds it."""
    starts = range(0, len(payload), _DASK_BYTES)
    parts = [client.submit(bytes, payload[start : start + _DASK_BYTES], pure=False) for start in starts]
    return client.submit(_assemble, *parts, pure=False)


def _assemble(*parts: bytes) -> Any:
    """It stays packed, so that Dask hands the bytes on to another worker and never pickles the constants again."""
    return functools.partial(_call_packed, uuid.uuid4().hex, b"".join(parts))


class _Parcel:
    """A function that is pickled at most once, and unpickled once by each worker."""

    def __init__(self, f: Flat, *, local: bool) -> None:
        self._f, self._token = f, uuid.uuid4().hex
        self._content: bytes | str | None = None
        if local:
            self._content = _dumps(f)
            if len(self._content) > _INLINE_BYTES:
                handle, path = tempfile.mkstemp(prefix="anydiff-")
                weakref.finalize(self, _remove, path, os.getpid())
                with open(handle, "wb") as file:
                    file.write(self._content)
                self._content = path

    def __call__(self, xs: Arrays) -> Arrays:
        return self._f(xs)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._content is None:
            self._content = _dumps(self._f)
        return functools.partial, (_call_packed, self._token, self._content)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker inherits the finalizer.
        Path(path).unlink(missing_ok=True)


def _call_packed(token: str, content: bytes | str, xs: Arrays) -> Arrays:
    # This happens inside the task: a failure while its arguments are unpickled would break the whole pool.
    return _unpack(token, content)(xs)


@functools.lru_cache(maxsize=1)
def _unpack(token: str, content: bytes | str) -> Flat:
    f: Flat = pickle.loads(Path(content).read_bytes() if isinstance(content, str) else content)
    return f
