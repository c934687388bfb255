"""Seeing the ranks die, in order, although they are not this process's children."""

import contextlib
import os
import selectors
import signal
import socket
from pathlib import Path

from stepscope.core.plugin import Journal
from stepscope.runs._schema import notes

_EXIT_CODE_FIELD = 49  # in /proc/PID/stat, counted from the state


def _returncode(pid: int) -> int | None:
    """It can be read only until the process's parent collects it."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        if fields[0] == b"Z":
            return os.waitstatus_to_exitcode(int(fields[_EXIT_CODE_FIELD]))
    return None


class ExitMonitor:
    """Notes the exit of each process that is added to it."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._selector = journal, selectors.DefaultSelector()
        self._known: set[int] = set()
        self._wakeup = socket.socketpair()
        for end in self._wakeup:
            end.setblocking(False)
        self._selector.register(self._wakeup[0], selectors.EVENT_READ)
        signal.set_wakeup_fd(self._wakeup[1].fileno(), warn_on_full_buffer=False)

    def add(self, pid: int) -> None:
        if pid not in self._known and hasattr(os, "pidfd_open"):
            self._known.add(pid)
            with contextlib.suppress(OSError):  # It has gone already, or the kernel is old.
                self._selector.register(os.pidfd_open(pid), selectors.EVENT_READ, pid)

    def wait(self, seconds: float) -> None:
        """Return at a death or a signal, or after `seconds`."""
        for key, _ in self._selector.select(seconds):
            if key.data is None:
                self._wakeup[0].recv(4096)
            else:
                notes.write(self._journal, notes.Died(key.data, _returncode(key.data)))
                self._selector.unregister(key.fd)
                os.close(key.fd)

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        for end in self._wakeup:
            end.close()
        self._selector.close()
