"""Readings of the process's memory, on the host and on the device."""

import contextlib
import mmap

from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._schema.tables import TABLES

_TICKS_PER_READING = 8


def _read(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def _resident_bytes() -> int:
    """Private memory only: a mapped data set's pages come and go with no leak."""
    try:
        _, resident, shared, *_ = _read("/proc/self/statm").split()
    except OSError:
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def _available_bytes() -> int:
    """What the machine could still give without swapping."""
    with contextlib.suppress(OSError, IndexError):
        return int(_read("/proc/meminfo").split("MemAvailable:")[1].split()[0]) * 1024
    return 0


class MemoryProbe(Probe):
    """Writes the table `memory`. A reading is 0 where it cannot be had."""

    name, description = "memory", "the memory"
    runs_in_workers = True

    def start(self) -> None:
        self._append = self.training.journal.table("memory", TABLES["memory"])
        self._ticks = 0

    def tick(self, now: int) -> None:
        self._ticks += 1
        if self._ticks % _TICKS_PER_READING == 1:
            clock, step = self.training.device, self.training.progress().completed
            on_device = clock.allocated_bytes() if clock else 0
            self._append(now, step, _resident_bytes(), _available_bytes(), on_device)
