"""The stream that a bar writes to, made unable to stop the run."""

import contextlib
import os
import sys
from typing import TextIO

_FAILURES = (OSError, ValueError, RuntimeError)  # Broken, closed, or re-entered by a signal.


class Stream:
    """Passes text on. What cannot be encoded becomes `?`, and what cannot be written is dropped."""

    def __init__(self, target: TextIO) -> None:
        self.target = target
        self.encoding: str | None = getattr(target, "encoding", None)

    def __eq__(self, other: object) -> bool:
        # This is how `tqdm.write` finds the bars that are in its way.
        return self.target is getattr(other, "target", other)

    def __hash__(self) -> int:
        return id(self.target)

    def write(self, text: str | bytes) -> None:
        with contextlib.suppress(*_FAILURES):
            if isinstance(text, bytes):  # Under tqdm's `write_bytes`.
                self.target.write(text)  # type: ignore[arg-type]
                return
            encoding = self.encoding or "utf-8"
            data = text.encode(encoding, "replace")
            if os.name == "posix" and self in (sys.__stderr__, sys.__stdout__):
                # Bytes that a closed pipe left in Python's buffer would fail again at exit, and
                # turn the run's exit status into 120.
                self.target.flush()
                while data:
                    data = data[os.write(self.target.fileno(), data) :]
            else:
                self.target.write(data.decode(encoding))

    def flush(self) -> None:
        with contextlib.suppress(AttributeError, *_FAILURES):
            self.target.flush()

    def isatty(self) -> bool:
        try:
            return self.target.isatty()
        except (AttributeError, *_FAILURES):
            return False

    def is_console(self) -> bool:
        return self in (sys.stderr, sys.stdout) or self.isatty()

    def size(self) -> os.terminal_size | None:
        """The terminal's columns and lines, if this is a terminal."""
        try:
            size = os.get_terminal_size(self.target.fileno())
        except (AttributeError, *_FAILURES):
            return None
        return os.terminal_size((size.columns or 80, size.lines or 24))  # A new one says 0 by 0.
