"""The numbered files that hold a process's events, and the cap on their size."""

import mmap
import os

from stepscope.core._host.signals import ignoring
from stepscope.core._writing.descriptors import create, map_new_file, write_all

_FIRST_SIZE = 16 << 10
_LARGEST_SIZE = 4 << 20


def sizes_for(cap: int) -> tuple[int, int]:
    """The size of a full segment, and how many of them fit within `cap` bytes."""
    full_size = min(_LARGEST_SIZE, 1 << (cap // 4).bit_length() - 1)
    return full_size, cap // full_size


class Segments:
    """Segments start small, for the sake of short-lived workers, and double up to `full_size`.

    All the small ones together count as one of the `kept`. storage.c has the same rules.
    """

    def __init__(self, stem: str, header: bytes, full_size: int, kept: int, number: int) -> None:
        self.stem, self.header, self.full_size, self.kept = stem, header, full_size, kept
        self.next_number = number
        self._room = 0

    @property
    def current(self) -> str:
        return self._path(self.next_number - 1)

    def map_next(self, size: int) -> mmap.mmap:
        """Map a new segment with room for `size` bytes, and position it after the header."""
        size = self._advance(size)
        memory = map_new_file(self.current, size)
        memory.write(self.header)
        return memory

    def append(self, chunks: bytes) -> None:
        """Add whole chunks with a plain write. Closing the file shows them to other hosts."""
        if len(chunks) > self._room:
            self._room = self._advance(len(chunks))
            file, chunks = create(self.current, os.O_WRONLY), self.header + chunks
        else:
            file = os.open(self.current, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
        try:
            write_all(file, chunks)
        finally:
            os.close(file)
        self._room -= len(chunks)

    def _path(self, number: int) -> str:
        return f"{self.stem}.{number:06}.events"

    def _advance(self, needed: int) -> int:
        first_over = (self.full_size // _FIRST_SIZE).bit_length() + self.kept - 2
        while True:
            number = self.next_number
            self.next_number += 1
            if number >= first_over:
                last = number - self.kept
                for old in range(0 if number == first_over else last, last + 1):
                    with ignoring(FileNotFoundError):
                        os.unlink(self._path(old))
            size = min(_FIRST_SIZE << min(number, 16), self.full_size)
            if size >= len(self.header) + needed:
                return size
