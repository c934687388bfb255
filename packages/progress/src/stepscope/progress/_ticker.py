"""The open bars of this process: one thread keeps their clocks going, and log lines pass them."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Protocol

from stepscope.core.plugin import Background, guard_console
from stepscope.progress._terminal import LOCK, forget_writers, step_aside

_TICK_S = 0.1


class Ticking(Protocol):
    def tick(self, now: float) -> None: ...
    def close(self) -> None: ...
    def abandon(self) -> None: ...


_open: list[Ticking] = []
_undo: list[Callable[[], object]] = []


def add(meter: Ticking) -> None:
    with LOCK:
        _open.append(meter)
        if not _undo:
            _undo.extend([guard_console(step_aside), _thread.stop])
            _thread.start()


def remove(meter: Ticking) -> None:
    with LOCK:
        if meter in _open:
            _open.remove(meter)
        while _undo and not _open:
            _undo.pop()()


def is_ticker() -> bool:
    """Whether this is the ticker's thread, where the garbage collector may close a bar."""
    return _thread.is_current


def is_prompting() -> bool:
    """Whether the main thread seems to be in `input` or a debugger, whose prompt must stay."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    if frame is not None and "input" in frame.f_code.co_names:
        return True
    while frame is not None and frame.f_globals.get("__name__") not in ("bdb", "getpass"):
        frame = frame.f_back
    return frame is not None


def _tick(stopping: threading.Event) -> None:
    while not stopping.wait(_TICK_S):
        # It never waits for the lock, so whoever holds that may wait for this thread to end.
        if LOCK.acquire(blocking=False):
            try:
                for meter in list(_open):
                    meter.tick(time.perf_counter())
            finally:
                LOCK.release()


_thread = Background(_tick)


def _close_all() -> None:
    for meter in _open[::-1]:
        meter.close()


def _leave_to_parent() -> None:
    forget_writers()
    while _open:
        _open.pop().abandon()
    if _undo:
        _undo[0]()  # The guard. The thread did not come along.
        _undo.clear()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
