"""Passing on each signal that was meant for the child, exactly once."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_SET_PARENT_DEATH_SIGNAL = 1
_BROADCAST_S = 0.05  # A scheduler signals a job's processes one by one.


class _Bystander:
    """An idle process beside the child, with its signals blocked.

    The terminal, `timeout` and Slurm signal every process, and `kill PID` only the supervisor.
    The signal itself does not say which, but one that is pending here has reached the child too.
    """

    def __init__(self, numbers: list[int]) -> None:
        self._process = None
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                self._process = subprocess.Popen(
                    ["cat"],  # It ends with its pipe, and so with the supervisor.
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, numbers),  # noqa: PLW1509
                )

    def got(self, number: int) -> bool:
        if self._process is not None:
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{self._process.pid}/status").read_text("ascii")
                return bool(int(status.split("ShdPnd:")[1].split()[0], 16) >> number - 1 & 1)
        return number == signal.SIGINT  # The best guess: it came from the terminal.

    def dismiss(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()


class Forwarder:
    """Takes over this process's signals. Those that it was told to ignore stay ignored."""

    def __init__(self) -> None:
        numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
        self._numbers = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]
        self._received: list[int] = []
        self._before = {
            n: signal.signal(n, lambda got, _: self._received.append(got)) for n in self._numbers
        }
        self._bystander: _Bystander | None = None

    def child_started(self) -> None:
        self._bystander = _Bystander(self._numbers)

    def forward(self, send: Callable[[int], None]) -> list[int]:
        """Send on what has come since the last call, and return all that came."""
        if not self._received or self._bystander is None:
            return []
        time.sleep(_BROADCAST_S)
        # A blocked signal stays pending, so each bystander can answer only once.
        bystander, self._bystander = self._bystander, _Bystander(self._numbers)
        received = list(dict.fromkeys(self._received))
        self._received.clear()
        for number in received:
            if not bystander.got(number):
                send(number)
        bystander.dismiss()
        return received

    def close(self) -> None:
        if self._bystander:
            self._bystander.dismiss()
        for number, handler in self._before.items():
            signal.signal(number, handler)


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
        os.kill(os.getpid(), -returncode)
    sys.exit(returncode if returncode >= 0 else 128 - returncode)
