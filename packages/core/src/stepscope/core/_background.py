"""A daemon thread that steps aside for a fork."""

import os
import sys
import threading
import weakref
from collections.abc import Callable

_PATIENCE_S = 2.0  # A fork or an exit waits no longer than this for a stuck file system.


class Background:
    """Runs `work(stopping)` on a thread until `stop()`. `work` returns soon after the event is set.

    From Python 3.12, forking with a second thread warns, and in any version the child may inherit
    a lock that the thread held. So the thread ends before each fork, and a new one starts after
    it, in the parent only.
    """

    def __init__(self, name: str, work: Callable[[threading.Event], None]) -> None:
        self._name, self._work = name, work
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()

    def start(self) -> None:
        """Start the thread. Where no more threads can be had, there is none."""
        _running.add(self)
        self._resume()

    def stop(self) -> None:
        """Ask the thread to end, and wait a moment for it."""
        _running.discard(self)
        self._pause()

    def _resume(self) -> None:
        if self._thread is None:
            self._stopping = threading.Event()
            self._thread = threading.Thread(
                target=self._run, args=(self._stopping,), name=self._name, daemon=True
            )
            try:
                self._thread.start()
            except RuntimeError:
                self._thread = None

    def _pause(self) -> None:
        thread, self._thread = self._thread, None
        self._stopping.set()
        if thread is not None and thread is not threading.current_thread():
            thread.join(_PATIENCE_S)

    def _run(self, stopping: threading.Event) -> None:
        if sys.platform != "win32":  # A signal that lands here would not wake the main thread.
            import signal

            faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        self._work(stopping)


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
