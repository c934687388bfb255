"""The stream that a bar writes to, made unable to stop the run."""

import os
import sys
from collections.abc import Callable
from typing import Any, TextIO, TypeVar

T = TypeVar("T")
_FAILURES = (OSError, ValueError, RuntimeError)  # Broken, closed, or re-entered by a signal.


class Stream:
    """Passes text on. What cannot be encoded becomes `?`, and what cannot be written is dropped."""

    def __init__(self, target: TextIO) -> None:
        self.target = target
        self.encoding: str | None = getattr(target, "encoding", None)
        self._has_size = self.isatty()
        self.is_terminal = self.size() is not None and os.environ.get("TERM") != "dumb"
        self._is_standard = os.name == "posix" and self in (sys.__stderr__, sys.__stdout__)
        self._held: list[str] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("target"), name)

    def __eq__(self, other: object) -> bool:
        # This is how `tqdm.write` finds the bars that are in its way.
        return self.target is getattr(other, "target", other)

    def __hash__(self) -> int:
        return id(self.target)

    def in_one_write(self, action: Callable[..., T], *args: Any) -> T:
        """Call `action`. On a terminal, all that it writes is sent in one piece."""
        if self._held is not None or not self.is_terminal:
            return action(*args)
        held: list[str] = []
        try:
            self._held = held
            return action(*args)
        finally:
            self._held = None
            self.write("".join(held))
            self.flush()

    # These two run for each `set_postfix`, where `contextlib.suppress` would cost a tenth more.
    def write(self, text: str | bytes) -> None:
        try:
            if isinstance(text, bytes):  # Under tqdm's `write_bytes`.
                self.target.write(text)  # type: ignore[arg-type]
            elif self._held is not None:
                self._held.append(text)
            elif self._is_standard:
                # Bytes that a closed pipe left in Python's buffer would fail again at exit, and
                # turn the run's exit status into 120.
                data = text.encode(self.encoding or "utf-8", "replace")
                self.target.flush()
                while data:
                    data = data[os.write(self.target.fileno(), data) :]
            elif text.isascii():
                self.target.write(text)
            else:
                encoding = self.encoding or "utf-8"
                self.target.write(text.encode(encoding, "replace").decode(encoding))
        except _FAILURES:
            return

    def flush(self) -> None:
        try:
            if self._held is None:
                self.target.flush()
        except (AttributeError, *_FAILURES):
            return

    def isatty(self) -> bool:
        try:
            return self.target.isatty()
        except (AttributeError, *_FAILURES):
            return False

    def is_console(self) -> bool:
        return self in (sys.stderr, sys.stdout) or self.isatty()

    def size(self) -> os.terminal_size | None:
        """The terminal's columns and lines, if this is a terminal."""
        if not self._has_size:
            return None
        try:
            size = os.get_terminal_size(self.target.fileno())
        except (AttributeError, *_FAILURES):
            return None
        return os.terminal_size((size.columns or 80, size.lines or 24))  # A new one says 0 by 0.
