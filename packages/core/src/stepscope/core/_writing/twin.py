"""The Python twin of the native module, for machines where that was not built."""

import _thread
import collections
import itertools
import os
import struct
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self

from stepscope.core._format import encoding as fmt
from stepscope.core._host.signals import is_from_signal_handler
from stepscope.core._writing.segments import Segments
from stepscope.core._writing.twin_stream import Lane, Stream

api: object = None


class Handle:
    """The base class of labels. Only the native one holds anything."""

    __slots__ = ()

    def __new__(cls, encoded: bytes, /) -> Self:
        return super().__new__(cls)


class _Writer:
    """Passes events from any thread to the stream, one at a time."""

    def __init__(
        self,
        stream: Stream,
        encode_value: Callable[[object], bytes],
        encode_thread_name: Callable[[], bytes],
        report_failure: Callable[[int], None],
    ) -> None:
        self.stream, self.error = stream, 0
        self.lock = _thread.RLock()  # gevent leaves this one alone.
        self._encode_value, self._encode_thread_name = encode_value, encode_thread_name
        self._report_failure = report_failure
        self._local = threading.local()
        self._waiting: collections.deque[tuple[int, Lane, int, bytes, int, bytes]]
        self._waiting = collections.deque()
        self._busy = False

    def write(self, kind: int, label: bytes, value: object, task: int, prefix: bytes) -> None:
        try:
            thread, name = self._local.thread
        except AttributeError:
            thread, name = threading.get_native_id(), self._encode_thread_name()
            self._local.thread = thread, name
        value_type, body = (0, b"") if value is None else self._encode(value)
        self.append(None, (thread, name, task), kind, label, value_type, prefix + body)

    def append(
        self, at: int | None, lane: Lane, kind: int, label: bytes, value_type: int, body: bytes
    ) -> None:
        global _recording
        with self.lock:
            if not _recording or self is not _writer:
                return
            at = time.monotonic_ns() if at is None else at
            self._waiting.append((at, lane, kind, label, value_type, body))
            # A signal handler or a finaliser can get here in the middle of a write on this same
            # thread. Its event then waits for that write to finish.
            if self._busy:
                return
            self._busy = True
            try:
                while self._waiting:
                    self.stream.append(*self._waiting.popleft())
                return
            except OSError as error:
                if not error.errno or is_from_signal_handler(error):
                    raise
                _recording, self.error = False, error.errno
            finally:
                self._busy = False
        self._report_failure(self.error)

    def _encode(self, value: object) -> tuple[int, bytes]:
        if isinstance(value, float):
            return fmt.FLOAT, struct.pack("<d", value)
        if type(value) is int and -(1 << 63) <= value < 1 << 63:
            return fmt.INTEGER, struct.pack("<q", value)
        return fmt.JSON, self._encode_value(value)


_writer: _Writer | None = None
_recording = False
_ids = itertools.count(1)
_MASK = (1 << 64) - 1


def _encoded(label: object) -> bytes:
    encoded: bytes = getattr(label, "_encoded", b"")
    if not encoded:
        raise TypeError(f"expected a Label, not {label!r}")
    return encoded


def _emit(kind: int, label: object, value: object = None, task: int = 0, key: bytes = b"") -> None:
    encoded = b"" if label is None and kind in (fmt.STOP, fmt.PHASE) else _encoded(label)
    if _recording and _writer:
        _writer.write(kind, encoded, value, task & _MASK, key)


def begin(label: Handle, value: object = None, task: int = 0) -> None:
    _emit(fmt.BEGIN, label, value, task)


def end(label: Handle, task: int = 0) -> None:
    _emit(fmt.END, label, None, task)


def mark(label: Handle, value: object = None) -> None:
    _emit(fmt.MARK, label, value)


def counter(label: Handle, value: float) -> None:
    _emit(fmt.COUNTER, label, value)


def log(label: Handle, value: object) -> None:
    _emit(fmt.LOG, label, value)


def start(label: Handle, value: object = None) -> int:
    range_id = next(_ids)
    _emit(fmt.START, label, value, key=struct.pack("<Q", range_id))
    return range_id


def stop(range_id: int) -> None:
    _emit(fmt.STOP, None, key=struct.pack("<Q", range_id & _MASK))


def enter_phase(label: Handle | None) -> None:
    _emit(fmt.PHASE, label)


def rename_phase(label: Handle) -> None:
    _emit(fmt.RENAME_PHASE, label)


def write_phases(
    changes: list[tuple[int | None, int]], labels: Sequence[Handle], thread: int, name: str, /
) -> None:
    lane = thread, fmt.encode_text(name, fmt.LONGEST_THREAD_NAME), 0
    for at, index in changes:
        kind = fmt.RENAME_PHASE if at is None else fmt.PHASE
        encoded = _encoded(labels[index])
        if _recording and _writer:
            _writer.append(at, lane, kind, encoded, 0, b"")


def is_recording() -> bool:
    return _recording


def open_stream(
    segments: tuple[bytes, bytes, int, int, int],
    next_serial: int,
    encode_value: Callable[[object], bytes],
    encode_thread_name: Callable[[], bytes],
    report_failure: Callable[[int], None],
    /,
) -> None:
    global _writer, _recording
    stream = Stream(Segments(os.fsdecode(segments[0]), *segments[1:]), next_serial)
    _writer, _recording = _Writer(stream, encode_value, encode_thread_name, report_failure), True


def close_stream() -> tuple[int, int, int]:
    global _recording
    if _writer is None:
        return 0, 0, 0
    with _writer.lock:
        _recording = False
        stream = _writer.stream
        try:
            stream.check()
        except OSError as error:
            _writer.error = _writer.error or error.errno or 0
        stream.finish()
        return stream.segments.next_number, stream.next_serial, _writer.error


def drain() -> list[bytes]:
    writer = _writer
    if writer is None or writer.stream.segments.stem:
        return []
    with writer.lock:
        writer.stream.finish()
        blocks = list(writer.stream.blocks)
        writer.stream.blocks.clear()
        return blocks


def _leave_parents_stream() -> None:
    global _writer, _recording
    _writer, _recording = None, False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parents_stream)
