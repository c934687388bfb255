"""The system's own threads and locks, even after gevent or eventlet has replaced Python's."""

import functools
import threading
from typing import Any


@functools.cache
def thread_module() -> Any:
    """A second instance of the built-in module `_thread`, which nobody has patched."""
    import importlib.machinery
    import importlib.util

    importer = importlib.machinery.BuiltinImporter
    spec = importer.find_spec("_thread")
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    importer.exec_module(module)
    return module


class Event(threading.Event):
    """An event that is set once, and blocks the waiting thread instead of switching greenlets."""

    def __init__(self) -> None:
        self._is_set, self._held_until_set = False, thread_module().allocate_lock()
        self._held_until_set.acquire()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._held_until_set.release()

    def wait(self, timeout: float | None = None) -> bool:
        seconds = -1 if timeout is None else max(timeout, 0)
        if not self._is_set and self._held_until_set.acquire(timeout=seconds):
            self._held_until_set.release()
        return self._is_set
