"""Taking what is whole out of a recording's files."""

import functools
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from stepscope.core._format import encoding as fmt
from stepscope.core._format.events import Table

OnDamage = Callable[[str, str], None]  # a path, and CUT or DAMAGED
CUT, DAMAGED = "is cut short", "is damaged"

_LONGEST_HEADER = 32 << 10
_ROWS_PER_CHECK = 4096
_PAGE, _ROWS_WINDOW = 4096, 128 << 10  # rows.c reserves room in whole pages, this much at a time.


class Chunk(NamedTuple):
    """A stretch of events that can be decoded alone. It is not `whole` if its end is missing."""

    serial: int
    base: int
    data: bytes
    whole: bool

    def holds(self, kinds: frozenset[int]) -> bool:
        """Whether it has a record of any of `kinds`. This is far quicker than decoding it."""
        low_bytes, at = self.data[::8].translate(_stops_for(kinds)), 0
        while (at := low_bytes.find(1, at)) >= 0:
            if self.data[at * 8] & ~fmt.HAS_BODY in kinds:
                return True
            size = int.from_bytes(self.data[at * 8 + 12 : at * 8 + 16], "little")
            at += 2 + (size + 7) // 8
        return False


@functools.cache
def _stops_for(kinds: frozenset[int]) -> bytes:
    """A table that marks the first byte of those kinds, and of any record with a body to skip."""
    return bytes(byte in kinds or byte >= fmt.HAS_BODY for byte in range(256))


def read_header(path: str) -> dict[str, Any] | None:
    try:
        with open(path, "rb") as file:
            return fmt.decode_line(file.readline(_LONGEST_HEADER))
    except FileNotFoundError:  # The cap has just dropped it.
        return None


def read_notes(path: str, on_damage: OnDamage) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as file:
        for line in file:
            fields = fmt.decode_line(line)
            if fields is None:
                on_damage(path, DAMAGED if line.endswith(b"\n") else CUT)
            elif "kind" in fields:
                yield fields


def read_table(path: str, last: int | None, on_damage: OnDamage) -> Table | None:
    with open(path, "rb") as file:
        line = file.readline(_LONGEST_HEADER)
        header = fmt.decode_line(line)
        if header is None:
            on_damage(path, DAMAGED if line.endswith(b"\n") else CUT)
            return None
        columns = header["columns"] | {"checksum": "I"}
        size = struct.calcsize("<" + "".join(columns.values()))
        count, spare = _count_rows(file, len(line), size)
        skipped = 0 if last is None else max(count - last, 0)
        file.seek(len(line) + skipped * size)
        rows = file.read((count - skipped) * size)
    if spare:
        on_damage(path, CUT)
    if not _is_intact(rows):
        on_damage(path, DAMAGED)
        rows = b"".join(_intact_rows(memoryview(rows), size))
    return Table(columns, rows)


def _count_rows(file: BinaryIO, start: int, size: int) -> tuple[int, int]:
    """The whole rows after `start`, and how many bytes follow them, reserved room aside."""
    end = os.fstat(file.fileno()).st_size
    if end % _PAGE or end < _ROWS_WINDOW:
        return divmod(end - start, size)
    tail = file.seek(max(end - _ROWS_WINDOW, start))
    written = tail + len(file.read(end - tail).rstrip(b"\0")) - start
    count = -(-written // size)  # A checksum may end in zeros.
    file.seek(start + max(count - 1, 0) * size)
    # Its writer may be in the middle of the last one.
    return (count, 0) if not count or _is_intact(file.read(size)) else (count - 1, 1)


def _is_intact(rows: bytes | memoryview) -> bool:
    return zlib.crc32(rows, fmt.CRC_RESIDUE) == fmt.CRC_RESIDUE


def _intact_rows(rows: memoryview, size: int) -> Iterator[memoryview]:
    for start in range(0, len(rows), size * _ROWS_PER_CHECK):
        batch = rows[start : start + size * _ROWS_PER_CHECK]
        if _is_intact(batch):
            yield batch
        else:
            yield from filter(
                _is_intact, (batch[at : at + size] for at in range(0, len(batch), size))
            )


def read_chunks(path: str, on_damage: OnDamage) -> list[Chunk]:
    """The chunks of a segment whose checksums hold, and the remains of one that was cut."""
    for _ in range(4):  # A read can tear on a live file, but real damage is still there after it.
        try:
            with open(path, "rb") as file:
                chunks, damage = _split(file.read())
        except FileNotFoundError:  # The cap has just dropped it.
            return []
        if not damage:
            return chunks
    on_damage(path, damage)
    return chunks


def _split(data: bytes) -> tuple[list[Chunk], str]:
    at = data.find(b"\n", 0, _LONGEST_HEADER) + 1
    damage = "" if fmt.decode_line(data[:at]) else DAMAGED if at else CUT
    at = 0 if damage else at
    chunks: list[Chunk] = []
    while (found := data.find(fmt.CHUNK_MAGIC, at)) >= 0:
        if found > at:
            damage = damage or DAMAGED
            chunks[-1:] = [chunk._replace(whole=False) for chunk in chunks[-1:]]
        start = found + fmt.CHUNK_HEADER.size
        if start > len(data):
            return chunks, damage or CUT
        _, serial, base, words, inverse, crc = fmt.CHUNK_HEADER.unpack_from(data, found)
        if words == inverse == crc == 0 and _is_blank(data, start):
            return chunks, damage  # Its writer stopped while starting it.
        end = start + words * 8
        if words ^ inverse == 0xFFFF:
            body = data[start:end]
            if end > len(data):
                chunks.append(Chunk(serial, base, body[: len(body) & ~7], whole=False))
                return chunks, damage or CUT
            if zlib.crc32(body, zlib.crc32(data[found : found + fmt.CHECKED_HEADER_SIZE])) == crc:
                chunks.append(Chunk(serial, base, body, whole=True))
                at = end
                continue
        damage, at = DAMAGED, found + 1
    if not _is_blank(data, at) and not _is_uncommitted(data, at):
        damage = damage or (CUT if len(data) - at < len(fmt.CHUNK_MAGIC) else DAMAGED)
    return chunks, damage


def _is_blank(data: bytes, start: int) -> bool:
    return data.count(0, start) == len(data) - start


def _is_uncommitted(data: bytes, start: int) -> bool:
    """Whether what follows the last chunk is events that were being written, then free room."""
    if len(data) - start < fmt.CHUNK_HEADER.size or len(data) & (len(data) - 1):
        return False  # Only a segment that is still at its reserved size can have such a tail.
    words, inverse = fmt.CHUNK_HEADER.unpack_from(data, start)[3:5]
    return bool(words ^ inverse != 0xFFFF)  # Else it is a chunk that has lost its magic.
