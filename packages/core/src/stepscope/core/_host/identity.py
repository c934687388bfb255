"""Who a process is, and whether it is still alive."""

import functools
import os
import re
import sys
import time
from typing import Any

from stepscope.core._host import placement


@functools.cache
def host() -> str:
    return os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename


@functools.cache
def system() -> str:
    """Equal only for processes that share their monotonic clock and their process ids."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return f"{file.read().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return ""


def birth(pid: int) -> int | None:
    """When the living process `pid` started, in clock ticks. That tells it from a later one."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return int(fields[19]) if fields and fields[0] not in b"ZX" else None


def family() -> str:
    """The name of the folder that this process shares with its siblings."""
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', host())}-{os.getppid()}"


def describe(*, forked: bool) -> dict[str, Any]:
    """The description of this process that heads each of its files."""
    return {
        "host": host(),
        "system": system(),
        "pid": os.getpid(),
        "parent_pid": os.getppid(),
        "birth": birth(os.getpid()),
        "command": " ".join(sys.orig_argv)[:1000],
        "worker": forked or any(arg.startswith("from multiprocessing.") for arg in sys.orig_argv),
        "rank": placement.launched_rank(),
        "world_size": placement.world_size(),
        "attempt": placement.attempt(),
        "monotonic_ns": time.monotonic_ns(),
        "unix_ns": time.time_ns(),
    }
