"""The constants and small encodings of the recording format. docs/format.md describes it."""

import json
import struct
import zlib
from typing import Any

from stepscope.core._format.values import to_json

VERSION = 1
MANIFEST = "recording.json"
PROCESSES = "processes"

LABEL, LANE, BEGIN, END, MARK, COUNTER, LOG, START, STOP, PHASE, RENAME_PHASE = range(1, 12)
HAS_BODY = 0x80
INTEGER, FLOAT, JSON = 1, 2, 3

CHUNK_MAGIC = b"\xf5SCk"
CHUNK_HEADER = struct.Struct("<4sIqHHI")  # magic, serial, base time, words, ~words, checksum
CHECKED_HEADER_SIZE = 16
CHUNK_SIZE = 32 << 10
LONGEST_OFFSET = 1 << 40
LABEL_FIELDS = struct.Struct("<II3H")  # colour, category number, and the sizes of three texts

LONGEST_NAME = 4096
LONGEST_THREAD_NAME = 64
LONGEST_VALUE = 200_000

# A CRC-32 taken over data followed by its own CRC always comes to this. Seeding each row's with
# it too means that one pass over any number of whole rows checks them all.
CRC_RESIDUE = 0x2144DF1C


def encode_text(text: str, limit: int) -> bytes:
    return text.encode("utf-8", "surrogatepass")[:limit]


def decode_text(data: bytes) -> str:
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:  # It was cut inside a character, or came from a native caller.
        return data.decode("utf-8", "replace")


def encode_label(name: str, domain: str, category: str | int | None, color: int | None) -> bytes:
    text, number = (category, 0) if isinstance(category, str) else ("", category or 0)
    texts = [encode_text(part, LONGEST_NAME) for part in (name, domain, text)]
    return LABEL_FIELDS.pack(color or 0, number, *map(len, texts)) + b"".join(texts)


def encode_value(value: object) -> bytes:
    text = to_json(value)
    if len(text) > LONGEST_VALUE:
        text = to_json(text[: LONGEST_VALUE // 4] + "...")
    return text.encode()


def encode_line(fields: dict[str, Any]) -> bytes:
    """A checksummed line of JSON, padded so that words after it are aligned."""
    text = to_json(fields).encode()
    text += b" " * (-(len(text) + 10) % 8)
    return b"%08x %s\n" % (zlib.crc32(text), text)


def decode_line(line: bytes) -> dict[str, Any] | None:
    """The fields of a line, or None if it is not whole."""
    text = line[9:-1]
    if line[:9] != b"%08x " % zlib.crc32(text) or not line.endswith(b"\n"):
        return None
    fields = json.loads(text) if text else None
    return fields if isinstance(fields, dict) else None
