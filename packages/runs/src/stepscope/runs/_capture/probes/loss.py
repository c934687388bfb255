"""Looking at the loss many times a second, without ever waiting for a device."""

import collections
import math
import operator
import time
from collections.abc import Sequence
from typing import Any

from stepscope.runs._capture.adapters.torch import tensors
from stepscope.runs._capture.probes.pacing import Pacing
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._capture.steps.segmenter import Step
from stepscope.runs._schema.boundaries import BEGIN_BACKWARD
from stepscope.runs._schema.tables import TABLES

_LARGEST_FLOAT = 3e38
_LOOK_EVERY_NS = 50_000_000
_MOST_STEPS = 1024  # A device is never as many steps behind.
_NUMBER_AND_END = operator.itemgetter(0, 1)


class LossProbe(Probe):
    """Writes some of its looks to the table `loss`: a few each second, each at which the loss
    becomes finite or stops being so, and the last. On a device, a look is read at a later one.
    """

    name, description = "loss", "the loss"

    def start(self) -> None:
        self._append = self.training.journal.table("loss", TABLES["loss"])
        self._pacing, self._write_from, self._was_finite = Pacing(), 0, True
        self._in_flight: tuple[int, Any, Any] | None = None
        self._unwritten: tuple[int, float] | None = None
        self._step_ends: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MOST_STEPS)
        self.listen([BEGIN_BACKWARD])

    def before(self, kind: int, subject: object) -> None:
        now = time.monotonic_ns()
        # In the first seconds, rows are due sooner than that.
        next_look = min(now + _LOOK_EVERY_NS, self._pacing.next_look(now))
        self.listen([BEGIN_BACKWARD], since=next_look)
        clock, scalar = self.training.device, tensors.plain_scalar(tensors.first_of(subject))
        if scalar is None or (clock and clock.is_capturing()):
            return
        self._read_copy()
        if scalar.is_cpu:
            self._saw(now, float(scalar))
        elif clock and not self._in_flight:
            clock.follow_stream()
            self._in_flight = now, clock.copy_later(scalar), clock.stamp()

    def on_progress(self, steps: Sequence[Step], training_passes: Sequence[int]) -> None:
        self._step_ends.extend(map(_NUMBER_AND_END, steps))

    def finish(self) -> None:
        if self.training.device and not self.training.device.is_capturing():
            self._read_copy()
        if self._unwritten:
            self._write(*self._unwritten)

    def _read_copy(self) -> None:
        if self._in_flight and self.training.device and self._in_flight[2].query():
            (looked_at, copy, event), self._in_flight = self._in_flight, None
            self.training.device.recycle(event)
            self._saw(looked_at, float(copy))

    def _saw(self, looked_at: int, value: float) -> None:
        self._unwritten = looked_at, value
        if looked_at >= self._write_from or math.isfinite(value) != self._was_finite:
            self._write_from = self._pacing.next_look(looked_at)
            self._write(looked_at, value)

    def _write(self, looked_at: int, value: float) -> None:
        self._unwritten, self._was_finite = None, math.isfinite(value)
        step = self.training.progress().step
        for number, end in reversed(tuple(self._step_ends)):  # Steps may have ended since the look.
            if end < looked_at:
                break
            step = number
        if _LARGEST_FLOAT < abs(value) < math.inf:  # Finite, but too large for the column.
            value = _LARGEST_FLOAT
        self._append(step, value)
