"""Looking at the loss about once a second, without ever waiting for a device."""

import time
from typing import Any

from stepscope.core.plugin import Journal
from stepscope.runs._capture.device import DeviceClock
from stepscope.runs._capture.torch_state import device_of, plain_scalar
from stepscope.runs._schema import TABLES

_SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS = 10**7, 10**9
_LARGEST_FLOAT = 3e38


class LossProbe:
    def __init__(self, journal: Journal) -> None:
        self.due = 0
        self.clock: DeviceClock | None = None
        self._append = journal.table("loss", TABLES["loss"])
        self._held: tuple[int, Any] | None = None
        self._in_flight: tuple[int, Any, Any] | None = None
        self._first_look = 0

    def hold(self, step: int, loss: object) -> None:
        scalar = plain_scalar(loss)
        self._held = None if scalar is None else (step, scalar)

    def look(self) -> None:
        now = time.monotonic_ns()
        self._first_look = self._first_look or now
        # Most runs that diverge do so early, so the first seconds get a closer look.
        self.due = now + min(_SHORTEST_PAUSE_NS + (now - self._first_look) // 8, _LONGEST_PAUSE_NS)
        if self.clock and self.clock.is_capturing():
            return
        if self._in_flight and self._in_flight[2].query():
            (step, copy, _), self._in_flight = self._in_flight, None
            self._write(step, copy)
        if self._held and not self._in_flight:
            (step, scalar), self._held = self._held, None
            if device_of(scalar) == "cpu":
                self._write(step, scalar)
            elif self.clock:
                self._in_flight = step, self.clock.copy_later(scalar), self.clock.stamp()

    def _write(self, step: int, scalar: Any) -> None:
        value = float(scalar)
        if _LARGEST_FLOAT < abs(value) < float("inf"):  # Finite, but too large for the column.
            value = _LARGEST_FLOAT
        self._append(step, value)
