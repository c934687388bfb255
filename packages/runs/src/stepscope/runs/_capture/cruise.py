"""The fast path, for as long as each step is one fetch (or none), one backward and one update.

Between two of torch's calls the caches are cold, so every bytecode counts. In such steps the
timeline has nothing to decide, and the hooks only note the time. At the first surprise, `settle`
replays those times through the timeline, which carries on as if it had seen them itself.
"""

import threading
import time
import weakref
from collections.abc import Callable
from itertools import pairwise
from types import FrameType

from stepscope.core.plugin import enter_phase
from stepscope.runs._capture.journal_writer import LABELS, JournalWriter
from stepscope.runs._capture.timeline import Timeline
from stepscope.runs._schema import BACKWARD, DATA, FORWARD, OPTIMIZER, OTHER

OFF, BEFORE_FETCH, IN_FETCH, BEFORE_BACKWARD, IN_BACKWARD, BEFORE_UPDATE, IN_UPDATE = range(7)

_DATA, _FORWARD, _BACKWARD, _OPTIMIZER, _OTHER = LABELS[: OTHER + 1]
_clock, _get_ident = time.monotonic_ns, threading.get_ident
_STEPS_BETWEEN_TRIES = 50


class Cruise:
    """Each `begin_` and `end_` method returns False if the event is not the one expected.

    A signal's handler may raise after any call, so none parts a change of state from its mark.
    """

    def __init__(self) -> None:
        self.at = OFF
        self.thread: int | None = None
        self.frame: FrameType | None = None

    def engage(
        self, timeline: Timeline, writer: JournalWriter, optimizer: object, until: int
    ) -> None:
        """Take over after a plain step, up to the first backward after the time `until`."""
        self._timeline, self._writer, self._until = timeline, writer, until
        self._optimizer, self._iterator = weakref.ref(optimizer), timeline.plain_iterator
        self._first = BEFORE_FETCH if self._iterator else BEFORE_BACKWARD
        self._between = OTHER if self._iterator else FORWARD
        self._engaged_at, self._marks = timeline.steps, [timeline.since]
        self.thread, self.at = _get_ident(), self._first

    def begin_fetch(self, args: tuple[object, ...]) -> bool:
        expected = self.at == BEFORE_FETCH and self._iterator and self._iterator() is args[0]
        if not expected or _get_ident() != self.thread:
            return False
        timeline = self._timeline
        timeline.since = now = _clock()
        self.at, timeline.phase = IN_FETCH, DATA
        self._marks.append(now)
        enter_phase(_DATA)
        return True

    def end_fetch(self) -> bool:
        if self.at != IN_FETCH:
            return False
        timeline = self._timeline
        timeline.since = now = _clock()
        self.at, timeline.phase = BEFORE_BACKWARD, FORWARD
        self._marks.append(now)
        enter_phase(_FORWARD)
        return True

    def begin_backward(self, args: object) -> bool:
        if self.at != BEFORE_BACKWARD or _get_ident() != self.thread:
            return False
        if (now := _clock()) > self._until:
            return False
        timeline = self._timeline
        self.at, timeline.phase, timeline.since = IN_BACKWARD, BACKWARD, now
        self._marks.append(now)
        enter_phase(_BACKWARD)
        return True

    def end_backward(self) -> bool:
        if self.at != IN_BACKWARD:
            return False
        timeline = self._timeline
        timeline.since = now = _clock()
        self.at, timeline.phase = BEFORE_UPDATE, OTHER
        self._marks.append(now)
        enter_phase(_OTHER)
        return True

    def begin_update(self, optimizer: object, frame: FrameType) -> bool:
        expected = self.at == BEFORE_UPDATE and self._optimizer() is optimizer
        if not expected or _get_ident() != self.thread:
            return False
        timeline = self._timeline
        timeline.since = now = _clock()
        self.at, timeline.phase, self.frame = IN_UPDATE, OPTIMIZER, frame
        self._marks.append(now)
        enter_phase(_OPTIMIZER)
        return True

    def end_update(self, frame: FrameType) -> bool:
        if frame is not self.frame:
            return False
        timeline, marks, end = self._timeline, self._marks, _clock()
        self.at, self.frame, self._marks = self._first, None, [end]
        timeline.phase, timeline.since = self._between, end
        enter_phase(LABELS[self._between])
        if not self._iterator:
            marks[1:1] = marks[0], marks[0]
        start, fetch, fetched, backward, done, update = marks
        timeline.steps = step = timeline.steps + 1
        self._last_marks, writer = marks, self._writer
        writer.append_step(
            step,
            end,
            (end - start) / 1e9,
            (fetched - fetch) / 1e9,
            (backward - fetched) / 1e9,
            (done - backward) / 1e9,
            (end - update) / 1e9,
            writer.read_queue(end) / 1e9 if end > writer.queue_due else 0,
            0,
        )
        return True

    def settle(self) -> FrameType | None:
        """Hand back to the timeline. Returns the frame of an update that is under way."""
        timeline, frame, self.frame, self.at = self._timeline, self.frame, None, OFF
        events: list[Callable[[], object]] = [
            lambda: timeline.begin_fetch(self._iterator and self._iterator()),
            lambda: timeline.end_fetch(False),
            lambda: timeline.begin_span(BACKWARD),
            lambda: timeline.end_span(BACKWARD),
            timeline.begin_update,
        ]
        if timeline.steps > self._engaged_at:  # A second optimizer may yet add to the last step.
            times = [*self._last_marks, self._marks[0]]
            before, data, forward, backward, between, update = (b - a for a, b in pairwise(times))
            timeline.previous = [data, forward, backward, update, before + between, 0, 0, 0]
        else:  # It may be that every step has a surprise.
            timeline.plain_from = timeline.steps + _STEPS_BETWEEN_TRIES
        timeline.replay(self._marks, events[0 if self._iterator else 2 :])
        return frame


CRUISE = Cruise()
"""The process's one, since the hooks must reach it without a look-up."""
