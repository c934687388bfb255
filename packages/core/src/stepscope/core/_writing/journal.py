"""The records that are kept for the whole run: notes, and tables with a row for each step."""

import collections
import mmap
import os
import struct
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from stepscope.core._format.encoding import CRC_RESIDUE, encode_line
from stepscope.core._host.signals import ignoring
from stepscope.core._writing.backend import backend
from stepscope.core._writing.descriptors import (
    AppendOnlyFile,
    create,
    map_new_file,
    set_aside,
    write_all,
)

_WRITES_BETWEEN_CHECKS = 64
_MOST_WAITING = 1 << 20  # records; past this the file system is stuck, and the oldest go


class _Appender:
    """A file that is created by its first write."""

    def __init__(self, journal: "Journal", path: str, header: bytes) -> None:
        self._journal, self._path, self._file = journal, path, AppendOnlyFile(path, header)
        self._is_claimed = self._is_created = False
        self._writes = 0
        self._waiting: collections.deque[bytes] = collections.deque(maxlen=_MOST_WAITING)

    def add(self, data: bytes) -> None:
        if not self._journal.closed:
            self._waiting.append(data)
            if not self._journal._buffered:
                self.flush()

    def flush(self) -> None:
        try:
            if self._waiting and (self._is_created or self._create()):
                self._write()
        except OSError as error:
            self._journal._fail(error)

    def close(self) -> None:
        self._waiting.clear()
        self._file.close()

    def _create(self) -> bool:
        """The first thread to come creates the file. The others leave their data to it."""
        if self._is_claimed:
            return False
        try:
            self._is_claimed = True
            self._file.descriptor()
            self._is_created = True
        finally:
            self._is_claimed = self._is_created
        return True

    def _write(self) -> None:
        file, parts = self._file.descriptor(), []
        with ignoring(IndexError):  # Another thread has taken the last one.
            while self._waiting:
                parts.append(self._waiting.popleft())
        write_all(file, b"".join(parts))
        self._writes += 1
        if self._journal._buffered:
            os.close(os.dup(file))  # Any close makes NFS send what it holds.
        if self._journal._buffered or self._writes % _WRITES_BETWEEN_CHECKS == 0:
            os.stat(self._path)  # Writing to a deleted file succeeds.


class _MappedTable:
    """A table that the native extension maps. Its file is created by its first row."""

    def __init__(self, journal: "Journal", path: str, header: bytes, pack: Callable[..., bytes]):
        self._journal, self._path, self._header, self._pack = journal, path, header, pack
        self._rows, self._pid = backend.Rows(os.fsencode(path), len(header)), os.getpid()

    def append(self, *values: float) -> None:
        if self._journal.closed:
            return
        try:
            if self._header:
                with open(create(self._path, os.O_WRONLY), "wb") as file:
                    file.write(self._header)
                self._header = b""
            self._rows.append(self._pack(*values))
        except OSError as error:
            self._journal._fail(error)

    def flush(self) -> None:
        """Nothing waits."""

    def close(self) -> None:
        used = self._rows.release()
        if not self._header and os.getpid() == self._pid:  # A child must not cut its parent's map.
            with ignoring(OSError):  # Readers accept the zeroed tail.
                os.truncate(self._path, used)


class Journal:
    """One process's notes and tables in one recording. They are exempt from the cap on events.

    `current_journal` and `record_launch` give it. Any thread may write. A failure stops the
    recorder with one warning, and raises nothing.
    """

    def __init__(
        self,
        _directory: str,
        _stem: str,
        _header: dict[str, Any],
        _buffered: bool,
        _fail: Callable[[OSError], None],
    ) -> None:
        self.directory = _directory
        self.closed = False
        """Whether the recording has ended or failed. What is written then is ignored."""
        self._stem, self._header, self._buffered, self._fail = _stem, _header, _buffered, _fail
        self._notes = _Appender(self, f"{_stem}.notes", encode_line(_header))
        self._files: dict[str, _Appender | _MappedTable] = {"": self._notes}
        self._tables: dict[str, Callable[..., None]] = {}

    def note(self, kind: str, /, **fields: object) -> None:
        """Append a JSON object, with its kind and the time."""
        self._notes.add(encode_line({"kind": kind, "time": time.monotonic_ns(), **fields}))

    def table(
        self, name: str, columns: Mapping[str, str], *, mapped: bool = False
    ) -> Callable[..., None]:
        """A function that appends a row. `columns` maps each name to its `struct` code.

        `mapped` is for a table with many rows a second. Where that is safe, it saves the system
        calls for each row, and reserves 128 KiB of disk ahead.
        """
        if name not in self._tables:
            self._tables[name] = self._new_table(name, columns, mapped)
        return self._tables[name]

    def _new_table(
        self, name: str, columns: Mapping[str, str], mapped: bool
    ) -> Callable[..., None]:
        path, header = f"{self._stem}.{name}.rows", encode_line(self._header | {"columns": columns})
        pack = struct.Struct("<" + "".join(columns.values())).pack
        if mapped and backend.api and not self._buffered:
            self._files[name] = table = _MappedTable(self, path, header, pack)
            return table.append
        self._files[name] = file = _Appender(self, path, header)

        def append(*values: float) -> None:
            row = pack(*values)
            file.add(row + zlib.crc32(row, CRC_RESIDUE).to_bytes(4, "little"))

        return append

    def open(self, suffix: str) -> int:
        """A descriptor that appends to a file of this process's, for text that others write."""
        path = f"{self._stem}.{suffix}"
        return set_aside(create(path, os.O_WRONLY | os.O_APPEND))

    def map(self, suffix: str, size: int) -> tuple[mmap.mmap, str | None]:
        """`size` zero bytes of memory, and the path of the file that keeps them through a kill.

        Where the file system cannot safely be mapped, or is full, there is no file.
        """
        path = f"{self._stem}.{suffix}"
        if not self._buffered and not self.closed:
            with ignoring(OSError):
                return map_new_file(path, size), path
        return mmap.mmap(-1, size), None

    def _flush(self) -> None:
        """Write out what is waiting in memory."""
        for file in list(self._files.values()):
            file.flush()

    def _close(self) -> None:
        """Stop writing, without a flush: in a forked child, what is waiting is the parent's."""
        self.closed = True
        for file in list(self._files.values()):
            file.close()
