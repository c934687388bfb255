"""Keeping ended processes within the cap, so that new workers each epoch cannot fill a disk."""

import os

from stepscope.core._host.identity import birth, system
from stepscope.core._host.signals import ignoring


def sweep(family: str, cap: int) -> int:
    """Delete the oldest events of ended siblings until they fit in `cap`. Returns bytes freed."""
    if not system():
        return 0
    try:
        with os.scandir(family) as entries:
            files = [entry for entry in entries if entry.name.endswith(".events")]
        sized = sorted((file.stat().st_mtime_ns, file.name, file.stat().st_size) for file in files)
    except OSError:  # There are no siblings yet, or one of them is sweeping too.
        return 0
    if sum(size for _, _, size in sized) <= cap:
        return 0
    pids = {name.partition("-")[0] for _, name, _ in sized}
    ended = {pid for pid in pids if pid.isdecimal() and birth(int(pid)) is None}
    kept = freed = 0
    for _, name, size in reversed(sized):
        if name.partition("-")[0] in ended:
            kept += size
            if kept > cap:
                with ignoring(OSError):
                    os.unlink(os.path.join(family, name))
                    freed += size
    return freed
