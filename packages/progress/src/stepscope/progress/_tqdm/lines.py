"""What a tqdm prints where it cannot redraw: a plain line now and then, or nothing."""

import time

from stepscope.progress._stream import Stream
from stepscope.progress._surfaces import LINE_EVERY_S, print_line

_SLACK_S = 0.01  # tqdm times `mininterval` by another clock. To miss its frame doubles the wait.


class Lines:
    """With no stream, no line is ever due."""

    def __init__(self, stream: Stream | None, tag: str, mininterval: float, delay: float) -> None:
        self.stream, self._tag = stream, tag
        self.has_printed = False
        self.shown: object = None  # What the latest line said, so that the last does not repeat it.
        self._interval = max(mininterval, LINE_EVERY_S) - _SLACK_S
        self._due_at = time.perf_counter() + max(self._interval, delay)

    def is_due(self) -> bool:
        return self.stream is not None and time.perf_counter() >= self._due_at

    def make_due(self) -> None:
        self._due_at = time.perf_counter()

    def __call__(self, text: str) -> None:
        """Print `text` if a line is due. This is the bar's `sp`."""
        if text and self.is_due():
            self.has_printed, self._due_at = True, time.perf_counter() + self._interval
            print_line(self._tag + text, self.stream)
