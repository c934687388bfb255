"""Stepscope's loggers, and rank-aware output for them and for the user's own."""

import logging
import sys
import time
from collections.abc import Mapping
from typing import Literal, TextIO

from stepscope.core._format.values import to_json
from stepscope.core._host.placement import rank
from stepscope.core._logging.context import context

_ROOT = "stepscope"


def get_logger(name: str = "") -> logging.Logger:
    """The standard logger `stepscope.<name>`. A name that is already under it is kept."""
    if name == _ROOT or name.startswith(_ROOT + "."):
        return logging.getLogger(name)
    return logging.getLogger(f"{_ROOT}.{name}" if name else _ROOT)


class _Readable(logging.Formatter):
    """A line of text, with the rank and the context in brackets."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        tags = [f"rank {rank()}"]
        for name, value in context().items():
            if isinstance(value, Mapping):
                tags += [f"{key}={item}" for key, item in value.items()]
            else:
                tags.append(f"{name} {value}")
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        return f"{clock} {record.levelname:<7} [{', '.join(tags)}] {record.name}: {record.message}"


class _JsonLines(logging.Formatter):
    """One JSON object on each line."""

    def format(self, record: logging.LogRecord) -> str:
        record.message = record.getMessage()
        line = context() | {
            "time": record.created,
            "level": record.levelname,
            "rank": rank(),
            "logger": record.name,
            "message": record.message,
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        return to_json(line)


class _Output(logging.StreamHandler):  # type: ignore[type-arg]
    """Follows `sys.stderr` unless given a stream, since notebooks and test runners replace it."""

    def __init__(self, stream: TextIO | None) -> None:
        logging.Handler.__init__(self)
        self._chosen = stream

    @property
    def stream(self) -> TextIO:
        return self._chosen or sys.stderr


def configure_logging(
    level: int | str = logging.INFO,
    *,
    format: Literal["text", "json"] = "text",
    stream: TextIO | None = None,
    all_ranks: bool = False,
) -> None:
    """Print the records of Stepscope's loggers, each with its rank and context.

    Rank 0 prints from `level` up. Other ranks print only warnings and above, unless `all_ranks`
    is set. `format="json"` gives one JSON object a line. Output goes to `stream`, or else to
    standard error. A second call replaces the first, and the root logger is left alone.
    """
    formatters = {"text": _Readable, "json": _JsonLines}
    if format not in formatters:
        raise ValueError(f"format must be 'text' or 'json', not {format!r}")
    logger = get_logger()
    logger.setLevel(level.upper() if isinstance(level, str) else level)
    output = _Output(stream)
    output.setFormatter(formatters[format]())
    if not all_ranks:
        output.addFilter(lambda record: record.levelno >= logging.WARNING or rank() == 0)
    for earlier in [handler for handler in logger.handlers if isinstance(handler, _Output)]:
        logger.removeHandler(earlier)
    logger.addHandler(output)
    logger.propagate = False  # A root handler would print each line again, from every rank.
