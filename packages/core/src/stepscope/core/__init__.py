"""Logging, the event recorder, and the reader of recordings."""

from stepscope.core._errors import StepscopeError
from stepscope.core._format.events import Counter, Log, Mark, Phase, Range, Step
from stepscope.core._logging.loggers import configure_logging, get_logger
from stepscope.core._reading.process import Process
from stepscope.core._reading.recording import Recording, read
from stepscope.core._writing.record import record

__all__ = [
    "Counter",
    "Log",
    "Mark",
    "Phase",
    "Process",
    "Range",
    "Recording",
    "Step",
    "StepscopeError",
    "configure_logging",
    "get_logger",
    "read",
    "record",
]
