"""One loop's count and pace, and the loops around it. Every time is passed in, in seconds."""

import threading
from itertools import pairwise
from typing import NamedTuple

SAMPLE_EVERY_S = 0.1
_FIRST_STEPS = 10  # Each of these is sampled, so that an estimate is there early.
_RECENT = 6  # This many samples in a row, each this much slower than the mean, make a new pace.
_SLOWDOWN = 1.5
# Items that come faster than this are not timed: their wait is too short to be reported, and
# reading the clock would be most of the bar's cost.
_UNTIMED_RATE = 1e5


class Sample(NamedTuple):
    """How things stood at the end of a step."""

    time: float
    n: float
    waited: float


def seconds_per_step(earlier: Sample, later: Sample) -> float:
    return (later.time - earlier.time) / (later.n - earlier.n)


class _Nest(threading.local):
    def __init__(self) -> None:
        self.loops: list[Loop] = []


_nest = _Nest()


class Loop:
    """The owner adds to `n` and `waited`, and calls `sample` once `sample_at` has passed.

    The ticker reads a loop from its own thread, so samples are replaced and never changed.
    """

    def __init__(self, now: float, n: float, total: float | None, smoothing: float = 0.3) -> None:
        self.n, self.total = n, total
        self.waited = 0.0
        self.sample_at = now
        self.origin = Sample(now, n, 0.0)
        self.first: Sample | None = None
        self.anchor = self.origin  # Where the present pace began: past warm-up, once possible.
        self.recent: tuple[Sample, ...] = (self.origin,)
        self.parent: Loop | None = None
        self.child: Loop | None = None
        self.has_laps = False  # Whether other loops run within its steps.
        self.inner_surplus: float | None = None  # Of those that ended within its first step.
        self._overlaps = False
        self._stack: list[Loop] = []
        # A window of this many samples has the mean age of tqdm's moving average, and unlike
        # that average it soon forgets a million fast steps.
        self._span = max(round(2 / smoothing - 1), 1) if smoothing > 0.001 else 0

    def enter(self) -> None:
        """Become the innermost loop of this thread."""
        self._stack = _nest.loops
        if self._stack and not self._stack[-1]._overlaps:
            self.parent = self._stack[-1]
            self.parent.child, self.parent.has_laps = self, True
        self._stack.append(self)

    def leave(self, surplus: float) -> None:
        """Leave the nest, having taken `surplus` seconds more than such a loop usually will."""
        if self in self._stack:
            self._stack.remove(self)
        parent, self.parent = self.parent, None
        if parent is not None and parent.child is self:
            parent.child = None
            if parent.first is None:
                parent.inner_surplus = (parent.inner_surplus or 0) + surplus
        self._disown()

    def restart(self, now: float) -> None:
        """Forget the time so far."""
        self.first = self.inner_surplus = None
        self.origin = self.anchor = Sample(now, self.n, self.waited)
        self.recent = (self.origin,)

    def sample(self, now: float) -> None:
        """Note that a step has just ended."""
        latest = Sample(now, self.n, self.waited)
        if latest.n < self.recent[-1].n:  # The count was set back.
            self.restart(now)
        elif latest.n > self.recent[-1].n:
            self._add(latest)
        early = latest.n - self.origin.n < _FIRST_STEPS
        self.sample_at = now if early or self.has_laps else now + SAMPLE_EVERY_S
        child = self.child
        if child is not None and child.n != child.total:
            # A loop that outlives a step runs beside this one, as under zip(), and not within it.
            self._overlaps, self.has_laps = True, False
            self._disown()

    def rate(self) -> float | None:
        """Steps per second, of late."""
        recent = self.recent
        start = recent[-self._span - 1 :][0] if self._span else self.anchor
        seconds = recent[-1].time - start.time
        return (recent[-1].n - start.n) / seconds if seconds > 0 else None

    def untimed_steps(self, now: float, seconds: float = SAMPLE_EVERY_S) -> int:
        """How many steps will fill `seconds`, if they are too fast to be timed. Otherwise 0."""
        rate = self.rate() or 0
        # The whole loop's mean counts too, or rare long waits between fast items would go unseen.
        slow = self.n - self.origin.n < _UNTIMED_RATE * (now - self.origin.time)
        return 0 if slow or rate < _UNTIMED_RATE else int(rate * seconds)

    def _add(self, latest: Sample) -> None:
        if self.first is None:
            self.first, self.recent = latest, (self.origin, latest)
            return
        if self.anchor is self.origin:
            self.recent = (self.first, latest)
            self.anchor = self.first
            return
        self.recent = (*self.recent[-max(self._span, _RECENT) :], latest)
        window = self.recent[-_RECENT - 1 :]
        if window[0].n > self.anchor.n:
            slow = _SLOWDOWN * seconds_per_step(self.anchor, window[0])
            if all(seconds_per_step(*pair) > slow for pair in pairwise(window)):
                self.anchor = window[0]

    def _disown(self) -> None:
        child, self.child = self.child, None
        if child is not None:
            child.parent = None
