"""`ProgressBar.pbar`: an open bar, seen as the tqdm that ignite has there."""

import time
from collections.abc import Callable
from typing import Any

from stepscope.progress._frame import Frame
from stepscope.progress._meter import Meter
from stepscope.progress._style import TQDM_ARGUMENTS, known_total
from stepscope.progress._surfaces import Surface
from stepscope.progress._terminal import LOCK

_LOOKS = {*TQDM_ARGUMENTS} - {"desc", "total", "postfix", "initial", "disable", "gui"}


class OpenBar(Surface):
    """It has no line of its own, and is the same on ranks that draw nothing."""

    _meter: Meter | None = None  # None while tqdm sets up.

    def __init__(self, meter: Meter, options: dict[str, Any], close: Callable[[], None]) -> None:
        super().__init__(**options | {"gui": True, "disable": False, "postfix": None})
        with LOCK:
            self._instances.discard(self)
        for name in ("n", "total", "desc", "postfix"):
            delattr(self, name)
        self._meter, self._close = meter, close

    def __getattr__(self, name: str) -> Any:
        if self._meter is None or name not in ("n", "total", "desc", "postfix"):
            raise AttributeError(f"a progress bar has no attribute {name!r}")
        frame = self._meter.frame(time.perf_counter())
        return getattr(frame, name)

    def __setattr__(self, name: str, value: Any) -> None:
        meter = self._meter
        if meter is not None and name in ("n", "total"):
            setattr(meter.loop, name, known_total(value))
        elif meter is not None and name in ("desc", "postfix"):
            setattr(meter, "desc" if name == "desc" else "added_postfix", str(value or ""))
        else:
            super().__setattr__(name, value)
            if meter is not None and meter.surface is not None and name in _LOOKS:
                setattr(meter.surface, name, value)

    @property
    def frame(self) -> Frame | None:  # type: ignore[override]
        return None if self._meter is None else self._meter.frame(time.perf_counter())

    def display(self, *_: object, **__: object) -> None:
        if self._meter is not None:
            self._meter.refresh()

    def clear(self, nolock: bool = False) -> None:
        if self._meter is not None and self._meter.surface is not None:
            self._meter.surface.clear()

    def close(self) -> None:
        self._close()

    def __del__(self) -> None:
        """The engine closes the bar."""
