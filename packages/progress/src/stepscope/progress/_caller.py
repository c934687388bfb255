"""Closing bars after an exception, for a framework that has no hook for one."""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType

from stepscope.progress import _ticker

_LOOK_EVERY_S = 0.5


class CallWatch:
    """Calls `action` on the ticker's thread, once this thread is no longer running `code`."""

    def __init__(self, code: CodeType, action: Callable[[], None]) -> None:
        self.thread, self._code, self._action = threading.get_ident(), code, action
        self._look_at = 0.0
        _ticker.add(self)

    def tick(self, now: float) -> None:
        if now >= self._look_at:
            self._look_at = now + _LOOK_EVERY_S
            frame: FrameType | None = sys._current_frames().get(self.thread)
            while frame is not None and frame.f_code is not self._code:
                frame = frame.f_back
            if frame is None:
                self.close()

    def cancel(self) -> None:
        _ticker.remove(self)

    def close(self) -> None:
        self.cancel()
        self._action()

    def abandon(self) -> None: ...
