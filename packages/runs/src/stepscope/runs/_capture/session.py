"""One process's part in watching a run. It takes the boundaries that need more than appending."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence

from stepscope.core import get_logger
from stepscope.core.plugin import Journal
from stepscope.runs._capture import boundaries
from stepscope.runs._capture.compilers import entry_point
from stepscope.runs._capture.ending import Ending
from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.probes.registry import PROBES
from stepscope.runs._capture.probes.schedule import Schedule
from stepscope.runs._capture.sampling.sampler import Sampler
from stepscope.runs._capture.step_recorder import StepRecorder
from stepscope.runs._capture.steps.segmenter import Segmenter, Step
from stepscope.runs._capture.training import Training
from stepscope.runs._schema import boundaries as kinds
from stepscope.runs._schema.notes import Lost, Stopped, Watching
from stepscope.runs._schema.phases import BACKWARD
from stepscope.runs._schema.variables import LAUNCH_VARIABLE

_FETCHES = (kinds.BEGIN_FETCH, kinds.BEGIN_NEW_ITERATOR)
_SIGNS_OF_TRAINING = (
    kinds.BEGIN_BACKWARD,
    kinds.BEGIN_UPDATE,
    kinds.BEGIN_SCALED_UPDATE,
    kinds.BEGIN_MANUAL_STEP,
    kinds.OPTIMIZER_CREATED,
)

SESSIONS: list["Session"] = []
"""Hooks report to the last, which belongs to the innermost recording."""
WAKE_CALLBACKS: list[Callable[["Session"], object]] = []
"""What the hooks have to tell each session as it wakes."""


class Session:
    """Follows one thread's training. Until `wake()` or a sign of training, it is dormant, and has
    no file and no thread: most descendants of a rank never train.
    """

    def __init__(self, journal: Journal) -> None:
        self.is_awake = self._is_finished = False
        self._guard = Guard("steps", "the steps", self._stop_after)
        self._steps = StepRecorder(journal, self._on_progress)
        self.training = Training(journal, self._progress, self._steps)
        self._probes = Schedule(PROBES, self.training, self._steps.set_due, self.report_loss)
        self.ending = Ending(self.training)
        self._sampler = Sampler(self.training, self.ending, self._probes.tick, self.report_loss)
        self._graph_counter: Callable[[], int] | None = None
        self._graph_guard = Guard("forward", "forward passes", self._stop_counting_graph)

    @property
    def is_followed(self) -> bool:
        """Whether the caller is on the thread that trains."""
        return self._steps.is_followed

    def resume(self) -> None:
        """Take the process's boundaries, from the start or after an inner session."""
        self._attach()
        if self.is_awake:
            self._guard.run(self._sampler.start, self._steps.followed or boundaries.thread_id())

    def pause(self) -> None:
        self._sampler.stop()
        self._progress()
        boundaries.attach(None, None, None)

    def wake(self) -> None:
        if not self.is_awake and not self._is_finished:
            self.is_awake = True
            self._guard.run(self._start)

    def become_worker(self, name_worker: Callable[[], None]) -> None:
        """This is a DataLoader's worker: sample it, and take nothing in it for a step."""
        self.training.is_worker = True
        self._probes.start(in_worker=True)
        self._sampler.start_in_worker(boundaries.thread_id(), name_worker)

    def count_graph_with(self, counter: Callable[[], int]) -> None:
        """`counter()` grows when the calling thread's autograd graph does."""
        self._graph_counter = counter
        self._attach()

    def report_loss(self, lost: Lost) -> None:
        self.training.note(lost)
        get_logger("runs").warning(
            "Stepscope has stopped watching %s, and the program goes on: %s",
            lost.description,
            lost.error,
        )

    def finish(self, error: BaseException | None) -> None:
        """`error` is the exception that ends the work, if any."""
        if self._is_finished:
            return
        self._is_finished = True
        self.pause()
        if self.is_awake:
            Guard("exit", "how the process ended", self.report_loss).run(self.ending.write, error)
            self._guard.run(self._steps.finish, self._graph())
        self._probes.finish()

    def _start(self) -> None:
        self.training.note(Watching(os.environ.get(LAUNCH_VARIABLE), os.getcwd()))
        self._steps.open()
        self._attach()
        self._probes.start()
        self._sampler.start(boundaries.thread_id())
        for callback in list(WAKE_CALLBACKS):
            callback(self)

    def _attach(self) -> None:
        if SESSIONS[-1:] == [self] and not (self._is_finished or self._guard.is_lost):
            boundaries.attach(self._steps.memory, self._graph_counter, self._on_boundary)

    def _progress(self, end: int | None = None) -> Segmenter:
        self._guard.run(self._steps.drain, end)
        return self._steps.segmenter

    def _on_progress(self, steps: Sequence[Step], training_passes: Sequence[int]) -> None:
        self._probes.on_progress(steps, training_passes)

    @entry_point
    def _on_boundary(self, kind: int, subject: object) -> None:
        self._guard.run(self._record, kind, subject)

    def _record(self, kind: int, subject: object) -> None:
        steps = self._steps
        if not steps.is_followed and not self._adopt_thread(kind):
            if kind == kinds.BEGIN_UPDATE and self._progress().intervals.span == BACKWARD:
                # An accelerator's gradient hooks run on autograd's own thread.
                boundaries.append(kind, boundaries.key_of(subject), 0)
            return
        key = boundaries.key_of(subject) if kind in kinds.KEYED_KINDS and subject is not None else 0
        due = self._probes.due(kind, time.monotonic_ns())
        for probe, guard in due:
            guard.run(probe.before, kind, subject)
        graph = self._graph()
        now = boundaries.append(kind, key, graph)
        for probe, guard in due:
            guard.run(probe.after, (kind, key, now, graph), subject)
        steps.drain_if_worthwhile(now)

    def _graph(self) -> int:
        return (self._graph_counter and self._graph_guard.run(self._graph_counter)) or 0

    def _adopt_thread(self, kind: int) -> bool:
        """Follow the calling thread, unless another is training. A prefetching thread is not."""
        if self.training.is_worker:
            return False
        if kind in _FETCHES:
            if self._steps.followed or threading.get_ident() != threading.main_thread().ident:
                return False
        elif kind not in _SIGNS_OF_TRAINING or (
            self._progress().has_started and self._steps.followed in sys._current_frames()
        ):
            return False
        self.wake()
        self._steps.follow()
        boundaries.append(kinds.NEW_THREAD, 0, 0)
        self._sampler.start(boundaries.thread_id())
        return True

    def _stop_counting_graph(self, lost: Lost) -> None:
        self._graph_counter = None
        self._attach()
        self.report_loss(lost)

    def _stop_after(self, lost: Lost) -> None:
        """With no steps, the samples would show a run that makes no progress."""
        boundaries.attach(None, None, None)
        self._sampler.stop()
        self.training.note(Stopped())
        self.report_loss(lost)
