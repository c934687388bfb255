"""Looking at the loss a few times a second, without ever waiting for a device."""

import math
import time
from typing import Any

from stepscope.runs._capture.adapters.torch import tensors
from stepscope.runs._capture.probes.pacing import Pacing
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._schema.boundaries import BEGIN_BACKWARD
from stepscope.runs._schema.tables import TABLES

_LARGEST_FLOAT = 3e38


class LossProbe(Probe):
    """Writes the table `loss`. On a device, each value is copied now and read at the next look."""

    name, description = "loss", "the loss"

    def start(self) -> None:
        self._append = self.training.journal.table("loss", TABLES["loss"])
        self._pacing = Pacing()
        self._in_flight: tuple[int, Any, Any] | None = None
        self.listen([BEGIN_BACKWARD])

    def before(self, kind: int, subject: object) -> None:
        self.listen([BEGIN_BACKWARD], since=self._pacing.next_look(time.monotonic_ns()))
        clock, scalar = self.training.device, tensors.plain_scalar(tensors.first_of(subject))
        if scalar is None or (clock and clock.is_capturing()):
            return
        self._read_copy()
        step = self.training.progress().step
        if tensors.device_of(scalar) == "cpu":
            self._write(step, scalar)
        elif clock and not self._in_flight:
            clock.follow_stream()
            self._in_flight = step, clock.copy_later(scalar), clock.stamp()

    def finish(self) -> None:
        if self.training.device and not self.training.device.is_capturing():
            self._read_copy()

    def _read_copy(self) -> None:
        if self._in_flight and self.training.device and self._in_flight[2].query():
            (step, copy, event), self._in_flight = self._in_flight, None
            self.training.device.recycle(event)
            self._write(step, copy)

    def _write(self, step: int, scalar: Any) -> None:
        value = float(scalar)
        if _LARGEST_FLOAT < abs(value) < math.inf:  # Finite, but too large for the column.
            value = _LARGEST_FLOAT
        self._append(step, value)
