"""The timing of a tqdm's loop, and its place in the ticker."""

import math
import time
import weakref
from numbers import Real
from typing import TYPE_CHECKING, Any

from stepscope.progress import _ticker
from stepscope.progress._forecast import Outlook, finish, run_left, wait_share
from stepscope.progress._frame import note_fields
from stepscope.progress._loop import Loop
from stepscope.progress._surfaces import HEARTBEAT_S, LINE_EVERY_S

if TYPE_CHECKING:
    from stepscope.progress._tqdm.drop_in import tqdm

_NOTES_LAST_S = 0.01


def _number(value: Any) -> float | None:
    """tqdm takes anything that adds up. Only plain numbers are safe to compute with."""
    return value if type(value) is int else float(value) if isinstance(value, Real) else None


class _CountedByTqdm(Loop):
    """A loop whose count and total are a tqdm's attributes, which its user may assign."""

    def __init__(self, bar: "weakref.ref[tqdm[Any]]", now: float) -> None:
        self._bar = bar
        super().__init__(now, self.n, None)

    @property
    def n(self) -> float:
        return _number(getattr(self._bar(), "n", 0)) or 0

    @n.setter
    def n(self, _: float) -> None: ...

    @property
    def total(self) -> float | None:
        total = _number(getattr(self._bar(), "total", None))
        return total if total and math.isfinite(total) else None

    @total.setter
    def total(self, _: float | None) -> None: ...


class Pace:
    """It holds the bar weakly, since dropping a tqdm is one way to close it.

    A `for` loop reports at the end of a step, once `due_at` has passed or its count has
    reached `due_n`. The ticker lowers `due_n` to get the attention of a loop that reads no clock.
    """

    def __init__(self, bar: "tqdm[Any]") -> None:
        self._bar = weakref.ref(bar)
        self.seen_at = now = time.perf_counter()  # When the bar was last refreshed.
        self.read_at = now  # When its tensors were last read.
        self.category = str(bar.desc)  # Of its counters.
        self.loop = _CountedByTqdm(self._bar, now)
        self.due_at, self.due_n = now, math.inf
        self.iterating = False
        self.too_fast = False  # For `async for`: whether items come too fast to be timed.
        self._entered = False
        self._notes: dict[str, str] = {}
        self._noted_at = -math.inf

    def enter(self) -> None:
        """Join this thread's nest. Until then, a bar may be one that waits for its turn."""
        if not self._entered:
            self._entered = True
            self.loop.enter()

    def leave(self) -> None:
        if self._entered:
            self._entered = False
            finish(self.loop, time.perf_counter())

    def restart(self) -> None:
        """Begin again from the bar's present count, as the innermost loop."""
        self.leave()
        self._noted_at = -math.inf
        self.loop.restart(time.perf_counter())
        self.enter()

    def sample(self, now: float) -> None:
        """Note the end of a step, if the count has moved."""
        loop = self.loop
        if now >= loop.sample_at and loop.n != loop.recent[-1].n:
            self.enter()
            loop.sample(now)
            self.too_fast = loop.untimed_steps(now) > 0

    def notes(self) -> dict[str, str]:
        """Our format fields. A burst of refreshes works them out once."""
        now = time.perf_counter()
        if now >= self._noted_at + _NOTES_LAST_S:
            self._note(now, with_run=True)
        return self._notes

    def fix_notes(self) -> None:
        """Work out the last frame's. A loop that stopped short may have ended the run."""
        self._note(time.perf_counter(), with_run=self.loop.n >= (self.loop.total or 0))
        self._noted_at = math.inf

    def tick(self, now: float) -> None:
        if now >= self.due_at:
            self.due_n = -math.inf
        bar = self._bar()
        if bar is not None:
            try:
                self._keep_alive(bar, now)
            except Exception:  # Its own thread meets the same error, where its user can see it.
                self.seen_at = math.inf

    def close(self) -> None:
        bar = self._bar()
        if bar is not None:
            bar.close()
        _ticker.remove(self)

    def abandon(self) -> None:
        self.leave()
        bar = self._bar()
        if bar is not None:
            bar._print_lines(None)

    def _keep_alive(self, bar: "tqdm[Any]", now: float) -> None:
        """Do the job of tqdm's monitor thread, and redraw a bar whose loop has long been away."""
        if bar.disable or not bar.monitor_interval:
            return
        away = now - self.seen_at
        if bar.dynamic_miniters:
            if away > 2 * bar.mininterval:
                bar.miniters = 0  # `update` would wait for as many steps as a faster pace gave.
        elif bar.miniters > 1:
            if away < (bar.maxinterval or bar.monitor_interval):
                return
            bar.miniters = 1
        wait, child = bar.mininterval + HEARTBEAT_S, self.loop.child
        if bar._lines is not None:
            wait = max(wait, LINE_EVERY_S)
            if child is not None and now - child.origin.time > LINE_EVERY_S / 2:
                return  # The loop within speaks for both.
        if away >= wait and self._is_running() and bar._ticker_may_draw(self.iterating):
            self.seen_at = now
            bar.refresh(nolock=True)

    def _is_running(self) -> bool:
        """Many programs never close a bar that they count by hand, or make one long before."""
        loop = self.loop
        return self.iterating or (self._entered and loop.n < (loop.total or math.inf))

    def _note(self, now: float, with_run: bool) -> None:
        loop = self.loop
        left = run_left(loop, now) if with_run and loop.parent is not None else None
        outlook = Outlook(None, left if left and round(left) else None, wait_share(loop))
        self._notes, self._noted_at = note_fields(outlook), now
