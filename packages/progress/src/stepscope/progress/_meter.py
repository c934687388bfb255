"""One open bar: when its frames are due, and which thread may put what in them."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Protocol

from stepscope.progress import _ticker
from stepscope.progress._forecast import Outlook, finish
from stepscope.progress._frame import Frame
from stepscope.progress._loop import Loop
from stepscope.progress._style import Style
from stepscope.progress._surfaces import Lines, Surface
from stepscope.progress._terminal import step_aside
from stepscope.progress._values import Reading, as_postfix, record

_MOST_REFRESHES = 20  # Between two regular frames. The ticker draws what is asked for beyond that.


class Source(Protocol):
    """Where a bar's metrics come from."""

    def read(self) -> list[Reading] | None:
        """What has not been drawn yet, if anything. This may wait for a device."""

    def shown(self) -> list[Reading]:
        """All that is to be shown. Any thread may ask, so tensors are as last read."""

    def release(self) -> None:
        """Let go of whatever has not been read."""


def warn_once(message: str, said: set[str]) -> None:
    """Warn above the bars, unless the message is in `said`."""
    if message not in said:
        said.add(message)
        with step_aside():
            warnings.warn(message, stacklevel=2)


class Meter:
    """The owner counts in `loop`, and calls `check` at the end of a step once `due_at` has passed.

    An owner that reads no clock may go by `due_n`, which the ticker lowers to get its attention.
    Only `check` and `close` read tensors. Other frames repeat the last that were read.
    """

    def __init__(
        self,
        style: Style,
        source: Source,
        outlook: Callable[[Loop, float], Outlook],
        desc: str,
        n: float,
        total: float | None,
    ) -> None:
        self.desc = desc
        self.added_postfix = ""  # Shown after the source's values.
        self._given_postfix = ""  # Shown while there is nothing else.
        self.counts_starts = False  # If so, the first count comes before any time has passed.
        self.due_at = self.due_n = math.inf
        self._source, self._outlook = source, outlook
        self._category = str(style.options.get("desc") or "")
        self.surface = surface = style.open()
        self.visible = surface is not None
        now = time.perf_counter()
        self.loop = Loop(now, n, total, surface.smoothing if surface is not None else 0)
        if surface is None:
            return
        self._given_postfix = str(surface.postfix or "")
        self._refreshes = 0
        self._interval = max(surface.mininterval, surface.least_interval)
        self._heartbeat = max(self._interval, surface.heartbeat)
        self._hidden_until = now + surface.delay
        self._frame_at = max(now + self._interval, self._hidden_until)
        self._frame_n = n
        self._seen_at = self.due_at = now

    def start(self) -> None:
        """Draw the first frame, before the first step."""
        surface = self.surface
        if surface is not None:
            _ticker.add(self)
            if not surface.delay and not isinstance(surface, Lines):
                self._read()
                surface.show(self.frame(time.perf_counter()))

    def check(self, now: float) -> None:
        """Take a sample, and draw a frame if one is due."""
        surface, loop = self.surface, self.loop
        if surface is None:
            self.due_at = self.due_n = math.inf
            return
        self._seen_at = now
        loop.sample(now)
        if now >= self._frame_at and abs(loop.n - self._frame_n) >= surface.miniters:
            self._read()
            self._refreshes = 0
            surface.show(self.frame(now))
            self._frame_at, self._frame_n = time.perf_counter() + self._interval, loop.n
        self.due_at = min(loop.sample_at, self._frame_at)

    def refresh(self) -> None:
        """Show a change of text now, and not when the step ends. Plain lines keep their pace."""
        surface = self.surface
        if surface is not None and not surface.least_interval:
            self._refreshes += 1
            if self._refreshes <= _MOST_REFRESHES:
                now = time.perf_counter()
                if now >= self._hidden_until:
                    surface.show(self.frame(now))

    def tick(self, now: float) -> None:
        """On the ticker's thread: draw a frame if the loop has been away for long."""
        surface = self.surface
        if surface is None:
            return
        if now >= self.due_at:
            self.due_n = -math.inf
        if isinstance(surface, Lines) and self.loop.child is not None:
            self._seen_at = now  # The loop within speaks for both.
        elif now >= self._hidden_until and (
            now >= self._seen_at + self._heartbeat or self._refreshes > _MOST_REFRESHES
        ):
            self._seen_at, self._refreshes = now, 0
            if isinstance(surface, Lines) or not _ticker.is_prompting():
                surface.show(self.frame(now))

    def close(self) -> None:
        """Draw the last frame, with the count as it stands."""
        surface = self._take_surface()
        now, last = time.perf_counter(), None
        try:
            if surface is not None and now >= self._hidden_until:
                if not _ticker.is_ticker():
                    self._read()
                last = self.frame(now)._replace(rate=None)
                if last.total is not None and last.n < last.total:  # The run may be over.
                    last = last._replace(outlook=last.outlook._replace(run_left=None))
        finally:
            self._source.release()
            if surface is not None:
                _ticker.remove(self)
                surface.finish(last)

    def end(self) -> None:
        """Close the bar, and take its loop out of the nest."""
        try:
            self.close()
        finally:
            finish(self.loop, time.perf_counter())

    def abandon(self) -> None:
        """In a forked child: leave the bar to the parent."""
        surface = self._take_surface()
        self.loop.leave(0.0)
        if surface is not None:
            surface.disable = True

    def frame(self, now: float) -> Frame:
        """How things stand. This reads no tensor."""
        loop, rate, initial = self.loop, self.loop.rate(), self.loop.origin.n
        if self.counts_starts and loop.n == initial + 1:
            rate, initial = None, loop.n
        outlook = self._outlook(loop, now)
        if outlook.run_left and outlook.left is None and rate and loop.total:
            # The run's pace is a longer mean than the bar's, but the run cannot end first.
            least = (loop.total - loop.n - 1) / rate
            outlook = outlook._replace(run_left=max(outlook.run_left, least))
        elapsed = now - loop.origin.time
        parts = as_postfix(self._source.shown()), self.added_postfix
        postfix = ", ".join(filter(None, parts)) or self._given_postfix
        return Frame(self.desc, loop.n, initial, loop.total, elapsed, rate, postfix, outlook)

    def _take_surface(self) -> Surface | None:
        surface, self.surface, self.visible = self.surface, None, False
        return surface

    def _read(self) -> None:
        fresh = self._source.read()
        if fresh is not None:
            record(fresh, self._category)
