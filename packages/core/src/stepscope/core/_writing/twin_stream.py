"""The Python twin of stream.c: encodes events into checksummed chunks."""

import collections
import mmap
import os
import struct
import zlib

from stepscope.core._format import encoding as fmt
from stepscope.core._host.signals import ignoring
from stepscope.core._writing.segments import Segments

Lane = tuple[int, bytes, int]  # the thread's id and name, and the task

_BLOCK_SIZE = 224 << 10
_MOST_QUEUED = 256
_MOST_OVERHEAD = 160  # a lane record, and the heads and padding of a label and an event
_word = struct.Struct("<Q").pack


def _with_body(head: int, value_type: int, body: bytes) -> bytes:
    padding = bytes(-len(body) % 8)
    return struct.pack("<QII", head | fmt.HAS_BODY, value_type, len(body)) + body + padding


class Stream:
    """Writes to mapped segments if they have a stem, and else queues blocks. Not thread-safe."""

    def __init__(self, segments: Segments, next_serial: int) -> None:
        self.segments, self.next_serial = segments, next_serial
        self.blocks: collections.deque[bytes] = collections.deque(maxlen=_MOST_QUEUED)
        self._memory: mmap.mmap | bytearray = bytearray()
        self._chunk = self._cursor = self._limit = self._base = self._crc = 0
        self._labels: dict[bytes, int] = {}
        self._lane: Lane | None = None

    def append(
        self, now: int, lane: Lane, kind: int, label: bytes, value_type: int, body: bytes
    ) -> None:
        most = _MOST_OVERHEAD + len(label) + len(body)
        if self._cursor + most > self._limit or not 0 <= now - self._base < fmt.LONGEST_OFFSET:
            self._open_chunk(now, most + fmt.CHUNK_HEADER.size)
        data = b""
        if lane != self._lane:
            data = _with_body(fmt.LANE, 0, _word(lane[0]) + _word(lane[2]) + lane[1])
        number = self._labels.get(label) if label else 0
        if number is None:
            number = len(self._labels) + 1
            data += _with_body(fmt.LABEL | number << 8, 0, label)
        head = kind | number << 8 | now - self._base << 24
        data += _with_body(head, value_type, body) if body else _word(head)
        # A signal handler may raise here. Without a limit, the next event starts a new chunk.
        limit, self._limit = self._limit, 0
        self._put(data)
        self._lane = lane
        if label:
            self._labels[label] = number
        self._limit = limit

    def check(self) -> None:
        """Raise if the file has been deleted, which writing to a mapping would not notice."""
        if self.segments.stem and self._memory:
            os.stat(self.segments.current)

    def finish(self) -> None:
        """Trim the current file, or queue the current block."""
        memory, used = self._memory, self._cursor
        self._memory, self._cursor, self._limit = bytearray(), 0, 0
        if isinstance(memory, mmap.mmap):
            memory.close()
            with ignoring(OSError):  # Readers accept the zeroed tail.
                os.truncate(self.segments.current, used)
        elif used:
            self.blocks.append(bytes(memory[:used]))

    def _put(self, data: bytes) -> None:
        end = self._cursor + len(data)
        crc = zlib.crc32(data, self._crc)
        words = (end - self._chunk - fmt.CHUNK_HEADER.size) >> 3
        commit = _word(words | (words ^ 0xFFFF) << 16 | crc << 32)
        at = self._chunk + fmt.CHECKED_HEADER_SIZE
        self._memory[self._cursor : end] = data
        self._memory[at : at + 8] = commit
        self._cursor, self._crc = end, crc

    def _open_chunk(self, now: int, size: int) -> None:
        self._limit = 0
        self.check()
        if self._cursor + size > len(self._memory):
            self.finish()
            if self.segments.stem:
                self._memory = self.segments.map_next(size)
                self._cursor = len(self.segments.header)
            else:
                self._memory = bytearray(_BLOCK_SIZE)
        header = fmt.CHUNK_HEADER.pack(fmt.CHUNK_MAGIC, self.next_serial, now, 0, 0xFFFF, 0)
        header = header[:-4] + struct.pack("<I", crc := zlib.crc32(header[:-8]))
        start, end = self._cursor, self._cursor + len(header)
        limit = min(start + max(size, fmt.CHUNK_SIZE), len(self._memory))
        self._memory[start:end] = header
        self._chunk, self._cursor, self._base, self._crc = start, end, now, crc
        self.next_serial += 1
        self._labels, self._lane, self._limit = {}, None, limit
