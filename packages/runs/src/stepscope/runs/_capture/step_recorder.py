"""Passing the buffered boundaries through the segmenter, and writing what it finds."""

import _thread
import contextlib
import mmap
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from stepscope.core.plugin import Journal, Label, enter_phase, is_from_signal_handler, write_phases
from stepscope.runs._capture import boundaries
from stepscope.runs._capture.steps.rows import outside_row, step_row
from stepscope.runs._capture.steps.segmenter import Segmenter, Step
from stepscope.runs._schema import boundaries as layout
from stepscope.runs._schema.boundaries import APPENDED, CAPACITY, FIRST_DUE, SAVED, THREAD, Boundary
from stepscope.runs._schema.phases import PHASES
from stepscope.runs._schema.tables import TABLES

NEVER = 2**63 - 1

_LABELS = [Label(name, "stepscope") for name in PHASES]
_BATCH_NS = 50_000_000
_LOCK_TIMEOUT_S = 0.2  # The holder may be logging a warning, behind the caller's own log line.

OnProgress = Callable[[Sequence[Step], Sequence[int]], None]


class StepRecorder:
    """One session's buffer of boundaries, and the segmenter that reads it. Any thread may drain it.

    `on_progress` gets each batch's steps, and the keys of its training passes.
    """

    def __init__(self, journal: Journal, on_progress: OnProgress) -> None:
        self.segmenter = Segmenter(time.monotonic_ns())
        self.memory: mmap.mmap | None = None
        self._journal, self._on_progress = journal, on_progress
        self._append_step = journal.table("steps", TABLES["steps"], mapped=True)
        self._append_outside = journal.table("outside", TABLES["outside"])
        self._path: str | None = None
        self._bytes = memoryview(bytearray(layout.HEADER_SIZE))
        self._words = self._bytes.cast("q")
        for kind in layout.KINDS:
            self.set_due(kind, NEVER)
        self._unread: Iterator[Boundary] = iter(())
        self._taken = self._drained_at = 0
        self._lane = 0, ""
        self._lock = _thread.RLock()  # gevent leaves this one alone.

    @property
    def appended(self) -> int:
        return self._words[APPENDED]

    @property
    def is_followed(self) -> bool:
        """Whether the caller is on the thread whose boundaries are recorded."""
        return self._words[THREAD] == boundaries.thread_id()

    @property
    def followed(self) -> int:
        return self._words[THREAD]

    def open(self) -> None:
        memory, self._path = self._journal.map(layout.SUFFIX, layout.BUFFER_SIZE)
        memory[: layout.HEADER_SIZE] = self._bytes
        self._bytes = memoryview(memory)
        self._words, self.memory = self._bytes.cast("q"), memory

    def follow(self) -> None:
        """Record the calling thread's boundaries from here on."""
        self._lane = threading.get_native_id(), threading.current_thread().name
        self._words[THREAD] = boundaries.thread_id()

    def boundaries_from(self, first: int) -> list[Boundary]:
        """Those numbered from `first` on, as far as the buffer still has them."""
        return list(
            layout.SLOT.iter_unpack(layout.slots_between(self._bytes, first, self.appended))
        )

    def set_due(self, kind: int, due: int) -> None:
        """From the time `due`, boundaries of this kind go to the handler."""
        self._words[FIRST_DUE + kind] = due

    def drain_if_worthwhile(self, now: int) -> None:
        """A batch costs far less than its steps would one by one, since the caches stay warm."""
        backlog = self._words[APPENDED] - self._words[SAVED]
        if backlog >= CAPACITY // 2 or now - self._drained_at >= _BATCH_NS:
            self.drain()

    def drain(self, end: int | None = None) -> None:
        """Bring the segmenter and the recording up to boundary number `end`, or up to date."""
        end = self._words[APPENDED] if end is None else end
        # A signal handler or a finaliser that logs can get here in the middle of a drain.
        if end <= self._words[SAVED] or self._lock._is_owned():  # type: ignore[attr-defined]
            return
        try:
            if self._lock.acquire(timeout=_LOCK_TIMEOUT_S):
                self._segment(end)
                self._write()
                self._words[SAVED], self._drained_at = self._taken, time.monotonic_ns()
        finally:
            # No call comes before this one, so a signal handler cannot leave the lock held.
            try:
                self._lock.release()
            except RuntimeError as error:  # It was not acquired.
                if is_from_signal_handler(error):
                    raise

    def finish(self, graph: int) -> None:
        """Write the time since the last step, and remove the buffer's file."""
        self.drain()
        spent = self.segmenter.finish(time.monotonic_ns(), graph)
        self._write()
        if row := outside_row(self.segmenter.step, spent):
            self._append_outside(*row)
        if self.followed:
            enter_phase(None)
        if self._path and not self._journal.closed:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)

    def _segment(self, end: int) -> None:
        self.segmenter.feed(self._unread)  # What is left if a signal handler raised last time.
        if end > self._taken:
            slots = layout.SLOT.iter_unpack(layout.slots_between(self._bytes, self._taken, end))
            self._unread, self._taken = slots, end
            self.segmenter.feed(slots)

    def _write(self) -> None:
        segmenter, append_step = self.segmenter, self._append_step
        steps, passes = segmenter.steps, segmenter.training_passes
        self._on_progress(tuple(steps), passes)
        passes.clear()
        while steps:  # If a signal handler raises here, a row is written twice, which is harmless.
            step = steps[0]
            if row := outside_row(step[0], step[2]):
                self._append_outside(*row)
            append_step(*step_row(step))
            steps.popleft()
        write_phases(segmenter.intervals.take_changes(), _LABELS, *self._lane)
