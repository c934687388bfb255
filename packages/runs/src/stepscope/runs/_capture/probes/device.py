"""Timing phases on an accelerator, with events that are read only once they have happened."""

import collections
import copy
from typing import Any

from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._capture.steps.segmenter import Segmenter
from stepscope.runs._capture.training import DeviceClock
from stepscope.runs._schema import boundaries as kinds
from stepscope.runs._schema.boundaries import Boundary
from stepscope.runs._schema.phases import STEP_PHASES
from stepscope.runs._schema.tables import TABLES

_MOST_EVENTS = 4096  # that the device has yet to reach; past this, steps go untimed
_COLLECT_EVERY = 64  # boundaries, within a long step or a validation
_TAKES_NO_TIME = object()


class DeviceProbe(Probe):
    """Queues an event at each boundary, and runs a second segmenter on the times of those events.

    The device works through its queue in order, so the time between two events is what that phase
    cost it. A phase that gives it no work, like a wait for data, costs the time that it idles.
    """

    name, description = "device", "the phases on the device"

    def start(self) -> None:
        self._append = self.training.journal.table("device", TABLES["device"])
        self._pending: collections.deque[tuple[Boundary, Any]] = collections.deque()
        self._segmenter: Segmenter | None = None
        self._last_event: Any = None
        self._taken = self._time = 0
        self._offset = 0  # From the device's time to the host's.
        self._backlogs: dict[int, int] = {}
        self._untimed: set[int] = set()
        self.listen([kinds.BEGIN_BACKWARD])

    def after(self, boundary: Boundary, subject: object) -> None:
        clock = self.training.device
        if clock is None:
            self.stop_listening([kinds.BEGIN_BACKWARD])
            return
        buffer = self.training.buffer
        if self._segmenter is None:  # It goes on from where the host's is, with the same numbers.
            self._segmenter = copy.deepcopy(self.training.progress())
            self._untimed.add(self._segmenter.step)
            self._taken, self._time = buffer.appended, boundary[2]
            self.listen(kinds.KINDS)
            self._last_event = None if clock.is_capturing() else self._stamp(clock, boundary[0])
            return
        is_capturing = clock.is_capturing()
        event = None if is_capturing else self._stamp(clock, boundary[0])
        # Finalisers, probes and autograd's threads append boundaries too, which get no event.
        for each in buffer.boundaries_from(self._taken):
            self._pending.append((each, event if each == boundary else _TAKES_NO_TIME))
            self._taken += 1
        is_due = boundary[0] in kinds.STEP_ENDS or len(self._pending) >= _COLLECT_EVERY
        if is_due and not is_capturing:
            self._collect(clock, self._segmenter, keep=1)

    def finish(self) -> None:
        clock = self.training.device
        if clock is None or self._segmenter is None:
            return
        if not clock.is_capturing():
            self._collect(clock, self._segmenter, keep=0)
        for event in (self._last_event, *(event for _, event in self._pending)):
            if event not in (None, _TAKES_NO_TIME):
                clock.recycle(event)
        self._segmenter = None

    def _stamp(self, clock: DeviceClock, kind: int) -> Any:
        if kind == kinds.BEGIN_BACKWARD:  # A loader may fetch under a stream of its own.
            clock.follow_stream()
        return clock.stamp() if len(self._pending) < _MOST_EVENTS else None

    def _collect(self, clock: DeviceClock, segmenter: Segmenter, *, keep: int) -> None:
        """`keep` steps are held back, since a second optimizer may yet add to the last."""
        pending = self._pending
        while pending and (pending[0][1] in (None, _TAKES_NO_TIME) or pending[0][1].query()):
            (kind, key, queued_at, graph), event = pending.popleft()
            if event is _TAKES_NO_TIME:
                segmenter.feed([(kind, key, self._time, graph)])
                continue
            previous, self._last_event = self._last_event, event
            is_timed = previous is not None and event is not None
            # Time must advance, because the segmenter tells a fetch from none by its duration.
            self._time += max(round(previous.elapsed_time(event) * 1e6), 1) if is_timed else 1
            if previous is not None:
                clock.recycle(previous)
            segmenter.feed([(kind, key, self._time, graph)])
            # An event happens no earlier than it is queued, and just then if the device is idle.
            self._offset = max(self._offset if is_timed else 0, queued_at - self._time)
            if kind == kinds.BEGIN_BACKWARD:
                self._backlogs[segmenter.step] = self._time + self._offset - queued_at
            if not is_timed:
                ends_step = segmenter.last_step[1] == self._time
                self._untimed.add(segmenter.completed if ends_step else segmenter.step)
        segmenter.intervals.take_changes()
        segmenter.training_passes.clear()
        while len(segmenter.steps) > keep:
            number, end, spent, _, _ = segmenter.steps.popleft()
            backlog = self._backlogs.pop(number, 0) / 1e9
            if number in self._untimed:
                self._untimed.remove(number)
            else:
                phases = (each / 1e9 for each in spent[: len(STEP_PHASES)])
                self._append(number, *phases, end + self._offset, backlog)
