"""The one hook through which a progress bar keeps log lines from tearing it."""

import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import TextIO

from stepscope.core._host.patch import Patch

Guard = Callable[[], AbstractContextManager[object]]

_guards: list[Guard] = []


def _reaches_console(stream: object) -> bool:
    if any(stream is known for known in (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__)):
        return True
    try:
        return bool(stream.isatty())  # type: ignore[attr-defined]
    except (AttributeError, OSError, ValueError):
        return False


def _guarded(handle: Callable[..., bool]) -> Callable[..., bool]:
    def guarded_handle(handler: "logging.StreamHandler[TextIO]", record: logging.LogRecord) -> bool:
        if not _guards or not _reaches_console(handler.stream):
            return handle(handler, record)
        # Guards are entered outside the handler's lock, so the two are always taken in one order.
        with ExitStack() as stack:
            for guard in list(_guards):
                stack.enter_context(guard())
            return handle(handler, record)

    return guarded_handle


_patch = Patch(logging.StreamHandler, "handle", _guarded)


def guard_console(guard: Guard) -> Callable[[], None]:
    """Enter `guard()` around each log line that any stream handler writes to the console.

    Handlers are neither replaced nor changed. Returns a function that removes the guard.
    """
    _guards.append(guard)
    _patch.apply()
    removed = False

    def remove() -> None:
        nonlocal removed
        if not removed:
            removed = True
            _guards.remove(guard)
            if not _guards:
                _patch.undo()

    return remove
