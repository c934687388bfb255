"""Turning log records into events, without adding a handler or changing a level."""

import functools
import logging
from collections.abc import Callable

from stepscope.core._host.patch import Patch
from stepscope.core._logging.context import context
from stepscope.core._writing.backend import Label, backend

_LONGEST_MESSAGE = 16_000  # characters
_label = functools.lru_cache(maxsize=256)(Label)
_plain = logging.Formatter()

CallHandlers = Callable[[logging.Logger, logging.LogRecord], None]


def _capture(record: logging.LogRecord) -> None:
    message = getattr(record, "message", None) or record.getMessage()  # A handler may have made it.
    if record.exc_info:
        message += "\n" + (record.exc_text or _plain.formatException(record.exc_info))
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


def _capturing(call_handlers: CallHandlers) -> CallHandlers:
    # A root handler would turn basicConfig() into a no-op, and dictConfig() would remove it. Here
    # the logger's filters have run, so what they redact or reject stays out of the recording.
    @functools.wraps(call_handlers)
    def call_handlers_and_capture(logger: logging.Logger, record: logging.LogRecord) -> None:
        try:
            call_handlers(logger, record)
        finally:
            if backend.is_recording():
                try:  # noqa: SIM105
                    _capture(record)
                except Exception:  # A bad format string, which the handlers have reported.
                    pass

    return call_handlers_and_capture


log_capture = Patch(logging.Logger, "callHandlers", _capturing)
