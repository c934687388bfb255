"""Logging, the event recorder, and the reader of recordings."""

from stepscope.core._errors import StepscopeError
from stepscope.core._logging import configure_logging, get_logger

__all__ = ["StepscopeError", "configure_logging", "get_logger"]
