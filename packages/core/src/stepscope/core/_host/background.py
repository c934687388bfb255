"""A daemon thread that stops while the program forks or closes its descriptors."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from stepscope.core._host.native_threads import Event, thread_module
from stepscope.core._host.patch import Patch
from stepscope.core._host.signals import call_with_signals_blocked, ignoring

_TIMEOUT_S = 2.0  # A fork or an exit waits no longer than this for a stuck file system.


class Background:
    """Runs `work(stopping)` on a thread until `stop()`. `work` returns soon after the event is set.

    `threading.enumerate()` does not list it, since programs join all that is listed there. It is a
    real thread under gevent too, and receives no signals. From Python 3.12, forking with a second
    thread warns, and in any version the child may inherit a lock that the thread held. So it ends
    before each `os.fork()`, and starts anew in the parent only.
    """

    def __init__(self, work: Callable[[threading.Event], None]) -> None:
        self._work = work
        self._events: tuple[Event, Event] | None = None
        self._ident: int | None = None

    @property
    def is_current(self) -> bool:
        """Whether the caller is on this thread."""
        return bool(thread_module().get_ident() == self._ident)

    def start(self) -> None:
        """Start the thread. Where no more threads can be had, there is none."""
        _running.add(self)
        for patch in _PATCHES:
            patch.apply()
        call_with_signals_blocked(self._resume)

    def stop(self) -> None:
        """Ask the thread to end, and wait a moment for it."""
        _running.discard(self)
        self._pause()
        for patch in () if _running else _PATCHES:
            patch.undo()

    def _resume(self) -> None:
        """Call this with signals blocked. One that landed on the new thread would not wake the
        main thread from a system call.
        """
        if self._events is None:
            events = Event(), Event()
            with ignoring(RuntimeError):
                thread_module().start_new_thread(self._run, events)
                self._events = events

    def _pause(self) -> None:
        if self._events is not None:
            (stopping, ended), self._events = self._events, None
            stopping.set()
            if not self.is_current:
                ended.wait(_TIMEOUT_S)

    def _run(self, stopping: Event, ended: Event) -> None:
        self._ident = thread_module().get_ident()
        try:
            self._work(stopping)
        finally:
            # Logging from here lists a stand-in for this thread, which cannot be joined.
            getattr(threading, "_active", {}).pop(threading.get_ident(), None)
            self._ident = None
            ended.set()


_running: weakref.WeakSet[Background] = weakref.WeakSet()


def _call_with_threads_stopped(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        for background in list(_running):
            background._pause()
        return function(*arguments)
    finally:
        for background in list(_running):
            background._resume()


def _with_threads_stopped(original: Callable[..., Any]) -> Callable[..., Any]:
    # Python discards an exception that is raised in an at-fork callback, so a signal handler's
    # sys.exit() would be lost there. That is why this is a wrapper, and why it blocks signals:
    # the logging module, which Stepscope imports, has such callbacks.
    @functools.wraps(original)
    def wrapper(*arguments: Any) -> Any:
        return call_with_signals_blocked(_call_with_threads_stopped, original, *arguments)

    wrapper.__module__ = "os"  # Where pickle looks for it.
    return wrapper


# After `closerange`, a descriptor that a thread had just opened could be one of the program's.
_PATCHES = [
    Patch(os, name, _with_threads_stopped)
    for name in ("fork", "forkpty", "closerange")
    if hasattr(os, name)
]


def _forget_in_child() -> None:
    for background in _running:
        background._events = background._ident = None
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
