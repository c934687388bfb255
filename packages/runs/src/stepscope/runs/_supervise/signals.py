"""Passing on each signal that was meant for the child, exactly once."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from stepscope.runs._supervise.signal_listener import SignalListener

_SET_PARENT_DEATH_SIGNAL = 1
_BROADCAST_S = 0.05  # A scheduler signals a job's processes one by one.
_BROADCAST_LONGEST_S = 0.5  # What the listener had before that was another signal.


def _named(*names: str) -> set[int]:
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


INTERRUPTIONS = _named("SIGINT", "SIGTERM", "SIGHUP")
_STOPS = _named("SIGTSTP", "SIGTTIN", "SIGTTOU")
# After a real fault, a handler that returns makes it happen again. So these are blocked instead:
# a real one still ends this process, and one that was sent stays pending.
_FAULTS = _named("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL") if sys.platform != "win32" else set()
# Two cannot be caught, and this process's own children and writes cause the others.
_NOT_FORWARDED = _named("SIGKILL", "SIGSTOP", "SIGCHLD", "SIGPIPE", "SIGXFSZ")
_HANDLED = set(map(int, signal.valid_signals())) - _FAULTS - _NOT_FORWARDED


class Forwarder:
    """Takes over this process's signals, and does not give them back."""

    def __init__(self) -> None:
        self._received: list[int] = []
        # The child must inherit these as ignored, as under `nohup`.
        self._ignored = {each for each in _HANDLED if signal.getsignal(each) == signal.SIG_IGN}
        self._handle(_HANDLED - self._ignored)
        self._listener: SignalListener | None = None
        self._heard_at: dict[int, float] | None = {}
        self._stop_signal: int | None = None

    def child_started(self) -> None:
        self._listener = SignalListener()
        self._handle(self._ignored)  # The script may have a handler for one all the same.
        if _FAULTS:
            signal.pthread_sigmask(signal.SIG_BLOCK, _FAULTS)

    def forward(self, child: "subprocess.Popen[bytes]") -> set[int]:
        """Send on what has come since the last call. Returns those that may end the child."""
        if received := self._take_received():
            time.sleep(_BROADCAST_S)
            # A signal that came meanwhile is a repeat, or is judged in the next call.
            later = [number for number in self._take_received() if number not in received]
            self._received += later
        self._ask_listener()
        if received:
            for number in received:
                if not self._has_reached_child(number):
                    child.send_signal(number)
                if number in _STOPS | _named("SIGCONT"):
                    self._stop_signal = number if number in _STOPS else None
        if self._stop_signal and _is_stopped(child.pid):
            self._stop(self._stop_signal)
        return set(received) - self._ignored

    def child_ended(self) -> None:
        """Ignore signals from here on: one for the script must not change its exit code."""
        for number in _HANDLED:
            is_ctrl_z = number in _STOPS - self._ignored
            signal.signal(number, signal.SIG_DFL if is_ctrl_z else signal.SIG_IGN)
        if self._listener:
            self._listener.close()

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Within this, the first request to end this process raises KeyboardInterrupt."""

        def ignore_them() -> None:
            for number in INTERRUPTIONS:
                signal.signal(number, signal.SIG_IGN)

        def interrupt(*_: object) -> None:
            ignore_them()
            raise KeyboardInterrupt

        try:
            for number in INTERRUPTIONS - self._ignored:
                signal.signal(number, interrupt)
            yield
        finally:
            ignore_them()

    def _take_received(self) -> list[int]:
        for number in _FAULTS and _FAULTS & signal.sigpending():
            self._received.append(signal.sigwait([number]))
        received, self._received = self._received, []
        return list(dict.fromkeys(received))

    def _ask_listener(self) -> None:
        heard = self._listener.take() if self._listener else None
        if heard is None:
            self._heard_at = None
        elif self._heard_at is not None:
            self._heard_at |= dict.fromkeys(heard, time.monotonic())

    def _has_reached_child(self, number: int) -> bool:
        if self._heard_at is None:  # The best guess is that these came from the terminal.
            return number in _named("SIGINT", "SIGQUIT", "SIGWINCH") | _STOPS
        return time.monotonic() - self._heard_at.pop(number, -math.inf) < _BROADCAST_LONGEST_S

    def _handle(self, numbers: set[int]) -> None:
        for number in numbers:
            signal.signal(number, lambda received, _: self._received.append(received))

    def _stop(self, number: int) -> None:
        """Stop as the child has. A shell sees only this process, and waits for that."""
        self._stop_signal = None
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        self._handle({number})


def _is_stopped(pid: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False


def dies_with_parent() -> Callable[[], None] | None:
    """For `preexec_fn`: `kill -9` cannot be forwarded, so have the kernel pass it on."""
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))


def exit_like(returncode: int) -> NoReturn:
    """End as the child did. A shell treats a death by SIGINT differently from exit code 130."""
    if returncode < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the child's.
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-returncode])
        os.kill(os.getpid(), -returncode)
    sys.exit(returncode if returncode >= 0 else 128 - returncode)
