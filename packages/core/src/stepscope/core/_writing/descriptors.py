"""Making and writing a recording's files, by descriptor.

A program may close all descriptors, as daemons do, and then get the same numbers for files of its
own. Nothing here may write to those, or close them.
"""

import mmap
import os
import sys

from stepscope.core._host.signals import ignoring

_HIGH_DESCRIPTOR = 900
_MAP_FIXED = 0x10


def create(path: str, flags: int) -> int:
    """Open a file in a recording, making it if need be. If the recording is gone, this fails."""
    with ignoring(FileExistsError):
        os.mkdir(os.path.dirname(path))
    return os.open(path, flags | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)


def write_all(file: int, data: bytes) -> None:
    while data:  # A full disk first gives a short write, and only then an error.
        data = data[os.write(file, data) :]


def set_aside(file: int) -> int:
    """Move a long-lived descriptor to a high number, and return that.

    A program that closes all its descriptors gets the low numbers back first for its own files.
    """
    if sys.platform != "win32":
        import fcntl

        with ignoring(OSError):  # All the high numbers are in use.
            lowest = min(_HIGH_DESCRIPTOR, os.sysconf("SC_OPEN_MAX") * 7 // 8)
            moved = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, lowest)
            os.close(file)
            return moved
    return file


class AppendOnlyFile:
    """A file that starts with `header`, and is opened again if the program has closed it."""

    def __init__(self, path: str, header: bytes) -> None:
        self._path, self._header = path, header
        self._opened: tuple[int, os.stat_result] | None = None

    def descriptor(self) -> int:
        """A descriptor that is this file's right now."""
        file = self._still_open()
        if file is None:
            file = set_aside(create(self._path, os.O_WRONLY | os.O_APPEND))
            status = os.fstat(file)
            if not status.st_size:
                write_all(file, self._header)
            self._opened = file, status
        return file

    def close(self) -> None:
        file, self._opened = self._still_open(), None
        if file is not None:
            with ignoring(OSError):  # A network file system reports a failed write here.
                os.close(file)

    def _still_open(self) -> int | None:
        if opened := self._opened:
            with ignoring(OSError):
                if os.path.samestat(os.fstat(opened[0]), opened[1]):
                    return opened[0]
        return None


def map_new_file(path: str, size: int) -> mmap.mmap:
    """Create a file of `size` zero bytes, and map it. No descriptor stays open. Linux only."""
    import ctypes

    file = create(path, os.O_RDWR)
    try:
        os.posix_fallocate(file, 0, size)  # Or a store could find no disk, and raise SIGBUS.
        # Python's own mapping of a file keeps a descriptor, and closes that number in the end. So
        # the file is mapped over an anonymous mapping, which has none.
        memory = mmap.mmap(-1, size)
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
        call = ctypes.CDLL(None, use_errno=True).mmap
        call.restype = ctypes.c_void_p
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
        mapped = call(address, ctypes.c_size_t(size), access, flags, file, ctypes.c_long(0))
        if mapped != address.value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    except OSError:
        os.unlink(path)  # A failed reservation keeps all the space that it did find.
        raise
    finally:
        os.close(file)
    return memory
