"""Deciding whether a directory's files can safely be mapped into memory."""

import os

# Local file systems that honour a reservation. Copy-on-write ones (btrfs, ZFS) may not, and on
# network ones a store to a mapping can block or raise SIGBUS.
_MAPPABLE = frozenset({"ext2", "ext3", "ext4", "xfs", "f2fs", "tmpfs", "overlay"})


def can_map(directory: str, mounts: str = "/proc/self/mountinfo") -> bool:
    """Whether `directory` is on a file system known to be safe. STEPSCOPE_BUFFERED=1 says no."""
    if os.environ.get("STEPSCOPE_BUFFERED", "0") not in ("", "0"):
        return False
    try:
        with open(mounts, encoding="utf-8", errors="replace") as file:
            lines = [line.split() for line in file]
        device = os.stat(directory).st_dev
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    return any(line[2] == number and line[line.index("-") + 1] in _MAPPABLE for line in lines)
