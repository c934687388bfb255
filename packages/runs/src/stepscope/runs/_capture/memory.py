"""Readings of host memory from Linux's own files. Each is 0 where it cannot be had."""

import contextlib
import mmap


def _read(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def resident_bytes() -> int:
    """Private memory only: a mapped data set's pages come and go with no leak."""
    try:
        _, resident, shared, *_ = _read("/proc/self/statm").split()
    except OSError:
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def available_bytes() -> int:
    """What the machine could still give without swapping."""
    with contextlib.suppress(OSError, IndexError):
        return int(_read("/proc/meminfo").split("MemAvailable:")[1].split()[0]) * 1024
    return 0
