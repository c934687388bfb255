"""Keeping the program's signals its own.

Python runs a signal handler on the main thread between any two calls, ours included. What the
handler raises, such as the TimeoutError of a time limit, then looks like an error of ours.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import itertools
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, TypeVar

T = TypeVar("T")


def _was_called_as_handler(frame: FrameType, caller: FrameType) -> bool:
    """A handler is given the signal's number and the frame that it interrupted."""
    values = [
        item
        for value in frame.f_locals.values()
        for item in (value[:8] if type(value) is tuple else (value,))
    ]
    return any(type(a) is int and b is caller for a, b in itertools.pairwise(values))


def _code_of(handler: object) -> object:
    function = getattr(handler, "func", handler)  # It may be a partial.
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def is_from_signal_handler(error: BaseException) -> bool:
    """Whether one of the program's signal handlers raised `error`. If so, raise it again."""
    frames, entry = [], error.__traceback__
    while entry is not None:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    # A handler may have deleted its arguments or uninstalled itself, so look for both signs.
    installed = {_code_of(_signal.getsignal(number)) for number in _signal.valid_signals()}
    return any(
        frame.f_code in installed or _was_called_as_handler(frame, caller)
        for caller, frame in itertools.pairwise(frames)
    )


class ignoring(contextlib.suppress):
    """`contextlib.suppress`, except for what a signal handler raised."""

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        matches = super().__exit__(kind, error, traceback)
        return matches and error is not None and not is_from_signal_handler(error)


def call_with_signals_blocked(function: Callable[..., T], *arguments: Any) -> T:
    """Signals that arrive meanwhile are handled afterwards. A new thread inherits the mask."""
    if not hasattr(_signal, "pthread_sigmask"):
        return function(*arguments)
    faults = {_signal.SIGSEGV, _signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL}
    # `signal.pthread_sigmask` is Python code, where a handler could raise before the mask is back.
    usual = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() - faults)
        return function(*arguments)
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, usual)
