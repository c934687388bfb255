"""Timing phases on an accelerator, with events that are read only once they have happened."""

import collections
from typing import Any, Protocol

from stepscope.core.plugin import Journal
from stepscope.runs._capture.passes import Ledger
from stepscope.runs._schema import STEP_PHASES, TABLES

_MOST_INTERVALS = 2048  # in one step; one with more, such as a long validation, goes untimed
_MOST_PENDING = 256  # steps that the device has yet to reach


class DeviceClock(Protocol):
    def is_capturing(self) -> bool:
        """Whether a graph is being captured, which an event or a query would corrupt."""

    def stamp(self, reuse: Any = None) -> Any:
        """Queue an event, which has `query()` and `elapsed_time(later)` in milliseconds."""

    def copy_later(self, scalar: Any) -> Any:
        """Queue a copy to the host. It is valid once a later event has happened."""


Interval = tuple[Any, Any, int, Ledger]  # its two events, its phase, and whose time it is


class DeviceTimer:
    """The device works through its queue in order, so the time between two events is what that
    phase cost it. A phase that gives it no work, like a wait for data, costs the time it idles.
    """

    def __init__(self, journal: Journal, clock: DeviceClock) -> None:
        self._clock, self._append = clock, journal.table("device", TABLES["device"])
        self._latest: Any = None
        self._intervals: list[Interval] = []
        self._whole = False
        self._pending: collections.deque[tuple[int, list[Interval]]]
        self._pending = collections.deque(maxlen=_MOST_PENDING)
        self._spare: list[Any] = []

    def close_interval(self, phase: int, ledger: Ledger) -> None:
        if self._clock.is_capturing():
            self._latest, self._whole = None, False
            return
        event = self._clock.stamp(self._spare.pop() if self._spare else None)
        self._whole &= self._latest is not None and len(self._intervals) < _MOST_INTERVALS
        if self._whole:
            self._intervals.append((self._latest, event, phase, ledger))
        self._latest = event

    def end_step(self, step: int) -> None:
        if self._whole and self._intervals:
            self._pending.append((step, self._intervals))
        self._intervals, self._whole = [], True
        self.collect()

    def collect(self) -> None:
        if self._clock.is_capturing():
            return
        while self._pending and self._pending[0][1][-1][1].query():
            step, intervals = self._pending.popleft()
            seconds = [0.0] * len(STEP_PHASES)
            for start, end, phase, ledger in intervals:
                if phase < len(seconds) and not ledger.is_validation:
                    seconds[phase] += start.elapsed_time(end) / 1e3
                self._spare.append(start)  # Only the last one's end is still needed.
            self._append(step, *seconds)
