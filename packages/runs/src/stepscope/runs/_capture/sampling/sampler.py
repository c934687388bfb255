"""The thread that samples the training thread's stack, and does the session's periodic work."""

import random
import signal
import sys
import threading
import time
from collections.abc import Callable

from stepscope.core.plugin import Background
from stepscope.runs import _thresholds as thresholds
from stepscope.runs._capture.ending import Ending, uncaught_exception
from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.sampling.stack_table import StackTable
from stepscope.runs._capture.sampling.stacks import Calls, calls_of_thread, is_fetching
from stepscope.runs._capture.training import Training
from stepscope.runs._schema.notes import Lost, SamplerStarted
from stepscope.runs._schema.phases import DATA, STARTUP
from stepscope.runs._schema.stacks import LEFT_LOOP, PREPARING
from stepscope.runs._schema.tables import TABLES

# A short run needs its samples sooner. After this many, they come at the lower rate.
_EARLY_SAMPLES = 400
_EARLY_PAUSE_S, _PAUSE_S, _STARTUP_PAUSE_S = 0.025, 0.09, 0.2
_JITTER_S = 0.02
_QUICK_SWITCH_S = 5e-5


class Sampler:
    """Samples one thread about ten times a second, and calls `on_tick` after each sample."""

    def __init__(
        self,
        training: Training,
        ending: Ending,
        on_tick: Callable[[int], None],
        on_loss: Callable[[Lost], None],
    ) -> None:
        self._training, self._ending, self._on_tick = training, ending, on_tick
        self._guard = Guard("stacks", "the stack", on_loss)
        self._stacks = StackTable(training)
        self._append = training.journal.table("samples", TABLES["samples"])
        self._background = Background(self._run)
        self._random = random.Random()  # The global generator is the script's.
        self._thread = self._count = self._last_preparing = 0
        self._name_worker: Callable[[], None] | None = None
        self._is_worker = False

    def start(self, thread: int) -> None:
        self._thread = thread
        self._background.start()

    def start_in_worker(self, thread: int, name_worker: Callable[[], None]) -> None:
        """Sample a loader's worker while it fetches. `name_worker` is called before the first."""
        self._is_worker, self._name_worker = True, name_worker
        self.start(thread)

    def stop(self) -> None:
        self._background.stop()

    def _run(self, stopping: threading.Event) -> None:
        announced = None
        # When this thread has ended, readers know that the silence which follows is no hang.
        while not self._training.journal.closed:
            if announced != (current := (self._thread, self._training.dumps_on_request)):
                announced = current
                self._guard.run(self._announce, *current)
            if stopping.wait(self._pause()):
                return
            self._guard.run(self._sample, stopping)
            if self._guard.is_lost:
                self._training.progress()
            self._on_tick(time.monotonic_ns())

    def _pause(self) -> float:
        if self._training.buffer.segmenter.intervals.phase == STARTUP and not self._is_worker:
            return _STARTUP_PAUSE_S
        return _EARLY_PAUSE_S if self._count < _EARLY_SAMPLES else _PAUSE_S

    def _announce(self, thread: int, dumps: bool) -> None:
        # When native code holds the GIL, the supervisor asks for a dump by signalling this thread.
        # On the training thread, the signal would cut a system call short.
        if sys.platform == "linux" and not self._is_worker:
            signal.pthread_sigmask(
                signal.SIG_UNBLOCK if dumps else signal.SIG_BLOCK, [signal.SIGURG]
            )
            self._training.note(SamplerStarted(threading.get_native_id(), thread, dumps))

    def _take_stack(self, stopping: threading.Event) -> tuple[int, Calls] | None:
        """The number of boundaries so far, and the stack at that same moment."""
        # A waiting thread gets the GIL at once where it is released, and only after 5 ms from pure
        # Python, so plain samples blame the torch call that follows the slow line. Here the request
        # is made at a random moment, and met almost at once.
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_QUICK_SWITCH_S)
        quick = sys.getswitchinterval()
        try:
            if stopping.wait(self._random.uniform(0, _JITTER_S)):
                return None
            return self._training.buffer.appended, calls_of_thread(self._thread)
        finally:
            if sys.getswitchinterval() == quick:  # Else the script has just set its own.
                sys.setswitchinterval(usual + 1e-7)  # It is truncated to whole microseconds.

    def _sample(self, stopping: threading.Event) -> None:
        if taken := self._take_stack(stopping):
            (appended, calls), now = taken, time.monotonic_ns()
            if self._is_worker:
                self._write_worker_sample(now, calls)
            elif error := uncaught_exception():  # Other threads may keep the process from exiting.
                self._ending.write_exception(error)
            else:
                self._write_sample(now, appended, calls)

    def _write_sample(self, now: int, appended: int, calls: Calls) -> None:
        progress = self._training.progress(appended)
        phase, since = progress.intervals.phase, progress.intervals.since
        self._count += phase != STARTUP
        is_long = now - since > thresholds.HANG_LEFT_LOOP_S * 1e9
        left_loop = is_long and (progress.is_evaluating or self._training.loop.was_left_by(calls))
        stack, flags = self._stacks.identify(calls, LEFT_LOOP * left_loop)
        if flags & PREPARING:  # No hook fires in an import or a compilation, yet each is progress.
            self._last_preparing = now
        self._append(now, max(now - max(since, self._last_preparing), 0) / 1e9, stack, phase)

    def _write_worker_sample(self, now: int, calls: Calls) -> None:
        self._count += 1
        if is_fetching(calls):
            if name_worker := self._name_worker:
                self._name_worker = None
                name_worker()
            self._append(now, 0, self._stacks.identify(calls)[0], DATA)
