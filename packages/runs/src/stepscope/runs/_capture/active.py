"""The watcher that hooks report to, and the guard that keeps its faults from the user's run."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from stepscope.core import get_logger
from stepscope.core.plugin import current_journal, provide_context
from stepscope.runs._capture.cruise import CRUISE, OFF
from stepscope.runs._capture.watcher import Watcher

__all__ = ["Watcher", "pop", "push", "tell"]

T = TypeVar("T")

_watchers: list[Watcher] = []  # Hooks report to the last.
_undo: list[Callable[[], None]] = []


def tell(method: Callable[..., T], *arguments: Any) -> T | None:
    """Call a method of the current watcher. If it fails, watching stops and training goes on."""
    if not _watchers or (watcher := _watchers[-1]).stopped:
        return None
    try:
        if CRUISE.at and CRUISE.thread == threading.get_ident():
            watcher.settle()
        return method(watcher, *arguments)
    except Exception as error:
        if _is_from_signal_handler(error):
            raise
        watcher.give_up()
        get_logger("runs").warning(
            "Stepscope has stopped watching this process, which goes on: %r", error
        )
        return None


def _is_from_signal_handler(error: Exception) -> bool:
    """A handler's exception (a timeout, a pre-emption) surfaces wherever the main thread is."""
    import signal
    import traceback

    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def push() -> Watcher:
    """Make a dormant watcher for the innermost recording the current one."""
    from stepscope.runs._capture import hooks

    journal = current_journal()
    assert journal is not None
    if _watchers:
        _watchers[-1].sampler.stop()
        if CRUISE.at:
            _watchers[-1].settle()
    else:
        _undo.append(hooks.install())
        _undo.append(provide_context("step", lambda: _watchers[-1].step if _watchers else None))
    _watchers.append(Watcher(journal))
    return _watchers[-1]


def pop(error: BaseException | None) -> None:
    """Finish the current watcher. `error` is the exception that ends its work, if any."""
    tell(Watcher.finish, error)
    for watcher in _watchers[-1:]:
        watcher.release_device()
    del _watchers[-1:]
    if _watchers:
        tell(Watcher.resume)
    while _undo and not _watchers:
        _undo.pop()()


def _keep_forever(value: object) -> None:
    """Add a reference that nothing owns, so that not even the interpreter's exit frees `value`."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _restart_in_child() -> None:
    # Freeing a device event or pinned memory calls the driver, which aborts a forked process.
    if inherited := list(_watchers):
        _keep_forever(inherited)
    journal, CRUISE.at, CRUISE.frame = current_journal(), OFF, None
    if _watchers and journal:
        _watchers[:] = [Watcher(journal)]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
