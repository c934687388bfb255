"""Telling whether a range nests among those before it. Perfetto drops a slice that does not."""

import array
import os
import tempfile
from typing import IO

_BLOCK = 1 << 15  # numbers, so half as many stretches
_DAWN = -(1 << 63)


class Spill:
    """A scratch file for the older part of long stacks, made on first use."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def store(self, numbers: list[int]) -> int:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(array.array("q", numbers))
        return offset

    def load(self, offset: int) -> list[int]:
        assert self._file
        self._file.seek(offset)
        return array.array("q", self._file.read(_BLOCK * 8)).tolist()

    def close(self) -> None:
        if self._file:
            self._file.close()


class Nesting:
    """One track's outermost slices so far. Ranges must come in the order in which they ended.

    Any later range may have begun inside any of them, so none can be forgotten.
    """

    __slots__ = ("_edges", "_spill", "_spilled")

    def __init__(self, spill: Spill) -> None:
        self._edges = [_DAWN, _DAWN]  # start, end, start, end... The first pair is never removed.
        self._spill = spill
        self._spilled: tuple[int, ...] = ()  # No list: there may be a track for each of many tasks.

    def admit(self, start: int, end: int) -> bool:
        """False if it began inside one that has ended, as ranges in two domains may."""
        edges = self._edges
        while edges[-2] >= start:
            edges.pop()
            edges.pop()
            if not edges:
                edges += self._spill.load(self._spilled[-1])
                self._spilled = self._spilled[:-1]
        if edges[-1] > start:
            edges[-1] = end  # It now stands for the slices just deleted, too.
            return False
        edges.append(start)
        edges.append(end)
        if len(edges) > 2 * _BLOCK:
            self._spilled += (self._spill.store(edges[:_BLOCK]),)
            del edges[:_BLOCK]
        return True
