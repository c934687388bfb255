"""A daemon thread that steps aside for a fork."""

import _thread
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable

_PATIENCE_S = 2.0  # A fork or an exit waits no longer than this for a stuck file system.


class Background:
    """Runs `work(stopping)` on a thread until `stop()`. `work` returns soon after the event is set.

    `threading.enumerate()` does not list it, since programs join all that is listed there. From
    Python 3.12, forking with a second thread warns, and in any version the child may inherit a
    lock that the thread held. So it ends before each fork, and starts anew in the parent only.
    """

    def __init__(self, work: Callable[[threading.Event], None]) -> None:
        self._work = work
        self._events: tuple[threading.Event, threading.Event] | None = None
        self._ident: int | None = None

    @property
    def is_current(self) -> bool:
        """Whether the caller is on this thread."""
        return threading.get_ident() == self._ident

    def start(self) -> None:
        """Start the thread. Where no more threads can be had, there is none."""
        _running.add(self)
        self._resume()

    def stop(self) -> None:
        """Ask the thread to end, and wait a moment for it."""
        _running.discard(self)
        self._pause()

    def _resume(self) -> None:
        if self._events is None:
            events = threading.Event(), threading.Event()
            with contextlib.suppress(RuntimeError):
                _thread.start_new_thread(self._run, events)
                self._events = events

    def _pause(self) -> None:
        if self._events is not None:
            (stopping, ended), self._events = self._events, None
            stopping.set()
            if not self.is_current:
                ended.wait(_PATIENCE_S)

    def _run(self, stopping: threading.Event, ended: threading.Event) -> None:
        if sys.platform != "win32":  # A signal that lands here would not wake the main thread.
            import signal

            faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        self._ident = threading.get_ident()
        try:
            self._work(stopping)
        finally:
            # Logging from here lists a stand-in for this thread, which cannot be joined.
            getattr(threading, "_active", {}).pop(threading.get_ident(), None)
            self._ident = None
            ended.set()


_running: weakref.WeakSet[Background] = weakref.WeakSet()


def _pause_all() -> None:
    for background in list(_running):
        background._pause()


def _resume_all() -> None:
    for background in list(_running):
        background._resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause_all, after_in_parent=_resume_all, after_in_child=_running.clear
    )
