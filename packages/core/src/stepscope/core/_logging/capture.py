"""Turning the log lines that the program's handlers emit into events.

No handler is added: one on the root logger would turn `basicConfig()` into a no-op, and
`dictConfig()` would remove it. Nothing is formatted a second time, since that costs time and runs
the program's own `__str__` methods. Instead, each handler's `format` is observed. A handler calls
it only for a record that has passed its level and its filters.
"""

import functools
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stepscope.core._host.patch import Patch
from stepscope.core._host.signals import ignoring
from stepscope.core._logging.context import context
from stepscope.core._writing.backend import Label, backend

_LONGEST_MESSAGE = 16_000  # characters
_label = functools.lru_cache(maxsize=256)(Label)
_plain = logging.Formatter()

CallHandlers = Callable[[logging.Logger, logging.LogRecord], None]
Format = Callable[[logging.Handler, logging.LogRecord], str]
RecordKey = tuple[str, float, int]  # A filter or a queue may hand on a copy of the record.


class _Line(NamedTuple):
    """What one handler emitted for a record."""

    record: logging.LogRecord
    text: str
    is_altered: bool
    """Whether the handler may have redacted something."""


class _ThreadState(threading.local):
    """What this thread's handlers have formatted."""

    call: tuple[logging.LogRecord, dict[RecordKey, _Line]] | None = None
    """During a logging call, its record and the lines so far. A buffering handler emits many."""
    latest: RecordKey | None = None
    """Outside one, as on a queue listener's thread, the last record that was captured."""


_thread = _ThreadState()


def _key_of(record: logging.LogRecord) -> RecordKey:
    return record.name, record.created, record.lineno


def _line_of(record: logging.LogRecord, output: str) -> _Line:
    """The bare message if the handler printed it whole, and else all that it printed."""
    parts = [getattr(record, "message", None), *filter(None, [record.exc_text])]
    if all(isinstance(part, str) and part in output for part in parts):
        return _Line(record, "\n".join(map(str, parts)), is_altered=False)
    return _Line(record, output, is_altered=True)


def _unhandled_line(record: logging.LogRecord) -> _Line:
    text = record.getMessage()
    if record.exc_info:
        text += "\n" + (record.exc_text or _plain.formatException(record.exc_info))
    return _Line(record, text, is_altered=False)


def _capture(line: _Line) -> None:
    record, message, _ = line
    if not message:  # Such as torch's structured traces, which carry their data elsewhere.
        return
    if len(message) > _LONGEST_MESSAGE:
        half = _LONGEST_MESSAGE // 2
        message = f"{message[:half]}\n[...]\n{message[-half:]}"
    fields = {
        "level": record.levelno,
        "message": message,
        "location": f"{record.pathname}:{record.lineno}",
        "context": context(),
    }
    backend.log(_label(record.name), fields)


def _only_forwards(handler: logging.Handler) -> bool:
    """The handlers behind a queue decide what is printed, and they are observed in their turn."""
    handlers = sys.modules.get("logging.handlers")
    return handlers is not None and isinstance(handler, handlers.QueueHandler)


def _saw(line: _Line) -> None:
    key = _key_of(line.record)
    if _thread.call is None:
        if key != _thread.latest:
            _thread.latest = key
            _capture(line)
        return
    logged, lines = _thread.call
    if line.record is not logged and key == _key_of(logged):  # A handler's filter replaced it.
        line = line._replace(is_altered=True)
    # A filter that edits the record affects later handlers only, so the last line is the safest.
    if line.is_altered or key not in lines or not lines[key].is_altered:
        lines[key] = line


def _observing(format_record: Format) -> Format:
    @functools.wraps(format_record)
    def format_and_observe(handler: logging.Handler, record: logging.LogRecord) -> str:
        output = format_record(handler, record)
        # A subclass that overrides `format` may yet redact what its base class returned.
        if type(handler).format is format_and_observe and backend.is_recording():
            with ignoring(Exception):
                if not _only_forwards(handler):
                    _saw(_line_of(record, output))
        return output

    return format_and_observe


_format_patches: dict[type, Patch] = {logging.Handler: Patch(logging.Handler, "format", _observing)}


def _observe_own_format(handler: logging.Handler) -> None:
    for owner in type(handler).__mro__:
        if "format" in vars(owner):
            if owner not in _format_patches:
                _format_patches[owner] = Patch(owner, "format", _observing)
            _format_patches[owner].apply()
            return


def _handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger is not None:
        yield from (each for each in logger.handlers if type(each) is not logging.NullHandler)
        logger = logger.parent if logger.propagate else None


def _capturing(call_handlers: CallHandlers) -> CallHandlers:
    @functools.wraps(call_handlers)
    def call_handlers_and_capture(logger: logging.Logger, record: logging.LogRecord) -> None:
        if not backend.is_recording():
            return call_handlers(logger, record)
        handlers = list(_handlers_of(logger))
        for handler in handlers:
            with ignoring(Exception):
                _observe_own_format(handler)
        outer = _thread.call  # A handler may itself log.
        lines: dict[RecordKey, _Line] = {}
        try:
            _thread.call = record, lines
            return call_handlers(logger, record)
        finally:
            _thread.call = outer
            with ignoring(Exception):  # A bad format string.
                for line in lines.values() if lines or handlers else [_unhandled_line(record)]:
                    _capture(line)

    return call_handlers_and_capture


_call_handlers_patch = Patch(logging.Logger, "callHandlers", _capturing)


def start_capturing_logs() -> None:
    _call_handlers_patch.apply()
    _format_patches[logging.Handler].apply()


def stop_capturing_logs() -> None:
    for patch in (_call_handlers_patch, *_format_patches.values()):
        patch.undo()
