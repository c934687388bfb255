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
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from stepscope.core._host.patch import Patch
from stepscope.core._host.signals import ignoring
from stepscope.core._logging.context import context
from stepscope.core._writing.backend import Label, backend

_LONGEST_MESSAGE = 16_000  # characters
_MOST_REMEMBERED = 10_000
_label = functools.lru_cache(maxsize=256)(Label)
_plain = logging.Formatter()

Dispatch = Callable[[Any, logging.LogRecord], None]
Format = Callable[..., str]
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


_thread = _ThreadState()
_captured: dict[RecordKey, bool] = {}
"""The latest records, and whether each was emitted after its logging call, as by a queue."""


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


def _is_new(record: logging.LogRecord, is_deferred: bool) -> bool:
    """A record may be printed at once by one handler, and later by another."""
    key = _key_of(record)
    if key in _captured and (is_deferred or _captured[key]):
        return False
    if len(_captured) >= _MOST_REMEMBERED:
        for old in list(_captured)[: _MOST_REMEMBERED // 2]:
            _captured.pop(old, None)
    _captured[key] = is_deferred
    return True


def _capture(line: _Line, *, is_deferred: bool) -> None:
    record, message, _ = line
    if not _is_new(record, is_deferred):
        return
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
        _capture(line, is_deferred=True)
        return
    logged, lines = _thread.call
    if line.record is not logged and key == _key_of(logged):  # A handler's filter replaced it.
        line = line._replace(is_altered=True)
    # A filter that edits the record affects later handlers only, so the last line is the safest.
    if line.is_altered or key not in lines or not lines[key].is_altered:
        lines[key] = line


def _observing(format_record: Format) -> Format:
    @functools.wraps(format_record)
    def format_and_observe(handler: logging.Handler, /, *args: Any, **kwargs: Any) -> str:
        output = format_record(handler, *args, **kwargs)
        # A subclass that overrides `format` may yet redact what its base class returned.
        if type(handler).format is format_and_observe and backend.is_recording():
            with ignoring(Exception):
                if not _only_forwards(handler):
                    _saw(_line_of(args[0] if args else kwargs["record"], output))
        return output

    return format_and_observe


_patches: dict[type, Patch] = {}


def _patch(owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
    if owner not in _patches:
        _patches[owner] = Patch(owner, name, wrap)
    _patches[owner].apply()


def _observe(handler: logging.Handler) -> None:
    owner = next(each for each in type(handler).__mro__ if "format" in vars(each))
    if isinstance(vars(owner)["format"], types.FunctionType):
        _patch(owner, "format", _observing)
    if _only_forwards(handler):
        listener = sys.modules["logging.handlers"].QueueListener
        _patch(listener, "handle", functools.partial(_capturing, lambda each: each.handlers))


def _handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger is not None:
        yield from (each for each in logger.handlers if type(each) is not logging.NullHandler)
        logger = logger.parent if logger.propagate else None


def _capturing(
    handlers_of: Callable[[Any], Iterable[logging.Handler]], dispatch: Dispatch
) -> Dispatch:
    """Wraps the method by which a logger or a queue's listener passes a record to its handlers."""

    @functools.wraps(dispatch)
    def dispatch_and_capture(source: object, record: logging.LogRecord) -> None:
        if not backend.is_recording():
            return dispatch(source, record)
        handlers = list(handlers_of(source))
        for handler in handlers:
            with ignoring(Exception):
                _observe(handler)
        outer = _thread.call  # A handler may itself log.
        lines: dict[RecordKey, _Line] = {}
        try:
            _thread.call = record, lines
            return dispatch(source, record)
        finally:
            _thread.call = outer
            with ignoring(Exception):  # A bad format string.
                own = _key_of(record) if isinstance(source, logging.Logger) else None
                if own and not handlers and not lines:
                    lines[own] = _unhandled_line(record)
                for key, line in lines.items():
                    _capture(line, is_deferred=key != own)

    return dispatch_and_capture


def start_capturing_logs() -> None:
    _patch(logging.Logger, "callHandlers", functools.partial(_capturing, _handlers_of))
    _patch(logging.Handler, "format", _observing)


def stop_capturing_logs() -> None:
    for patch in list(_patches.values()):
        patch.undo()
