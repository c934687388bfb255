"""Making and writing a recording's files, by descriptor."""

import contextlib
import os
import sys

_HIGH_DESCRIPTOR = 900


def create(path: str, flags: int) -> int:
    """Open a new file in a recording. If the recording itself is gone, this fails."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.dirname(path))
    return os.open(path, flags | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o666)


def write_all(file: int, data: bytes) -> None:
    while data:  # A full disk first gives a short write, and only then an error.
        data = data[os.write(file, data) :]


def set_aside(file: int) -> int:
    """Move a long-lived descriptor to a high number, and return that.

    A program that closes all its descriptors, as daemons do, gets the low ones back for its own
    files, and ours would write into those.
    """
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError):  # The limit on open files is lower than that.
            moved = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
            os.close(file)
            return moved
    return file
