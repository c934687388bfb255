"""The thread that samples the training thread's stack and the process's memory."""

import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable

from stepscope.core import get_logger
from stepscope.core.plugin import Background, Journal
from stepscope.runs._capture import torch_state
from stepscope.runs._capture.ending import Ending, uncaught_exception
from stepscope.runs._capture.loop import Loop
from stepscope.runs._capture.memory import available_bytes, resident_bytes
from stepscope.runs._capture.timeline import Timeline
from stepscope.runs._schema import DATA, LEFT_LOOP, PREPARING, STARTUP, TABLES
from stepscope.runs._stacks import Calls, calls_of, summarize_calls

# A short run needs its samples sooner. After this many, they come at the lower rate.
_EARLY_SAMPLES = 400
_EARLY_PAUSE_S, _PAUSE_S, _STARTUP_PAUSE_S = 0.025, 0.09, 0.2
_SAMPLES_PER_MEMORY_READING = 8
_JITTER_S = 0.02
_QUICK_SWITCH_S = 5e-5
_MOST_STACKS = 10_000
_LONG_GAP_NS = 5 * 10**8


class Sampler:
    def __init__(self, journal: Journal, timeline: Timeline, ending: Ending) -> None:
        self.device_bytes: Callable[[], int] = int
        self.loop = Loop()
        self._journal, self._timeline, self._ending = journal, timeline, ending
        self._sample = journal.table("samples", TABLES["samples"])
        self._memory = journal.table("memory", TABLES["memory"])
        self._background = Background(self._run)
        self._thread = self._count = self._ticks = self._moved = self._ids = 0
        self._is_worker = self._named = False
        self._stacks: dict[int, tuple[int, int]] = {}  # A stack's hash, to its id and flags.
        self._by_frames: dict[int, int] = {}

    def start(self, thread: int, *, worker: bool = False) -> None:
        self._thread, self._is_worker = thread, worker
        self._background.start()

    def stop(self) -> None:
        self._background.stop()

    def _run(self, stopping: threading.Event) -> None:
        chance = random.Random()  # The global generator is the script's.
        try:
            if not self._is_worker:
                self._offer_thread_for_dumps()
            # This thread's end tells the supervisor that the silence which follows is no hang.
            while not stopping.wait(self._pause()) and not self._journal.closed:
                self._tick(stopping, chance.uniform(0, _JITTER_S))
        except Exception as error:
            get_logger("runs").warning("Stepscope has stopped sampling stacks: %r", error)

    def _pause(self) -> float:
        if self._timeline.phase == STARTUP and not self._is_worker:
            return _STARTUP_PAUSE_S
        return _EARLY_PAUSE_S if self._count < _EARLY_SAMPLES else _PAUSE_S

    def _offer_thread_for_dumps(self) -> None:
        # When native code holds the GIL, the supervisor asks for a dump by signalling this thread.
        # On the training thread, the signal would cut a system call short.
        if self._ending.dumps_on_request:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGURG])
            self._journal.note("sampler", thread=threading.get_native_id(), watching=self._thread)

    def _tick(self, stopping: threading.Event, delay: float) -> None:
        # A waiting thread gets the GIL at once where it is released, and only after 5 ms from pure
        # Python, so plain samples blame the torch call that follows the slow line. Here the request
        # is made at a random moment, and met almost at once.
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_QUICK_SWITCH_S)
        quick = sys.getswitchinterval()
        try:
            if stopping.wait(delay):
                return
            phase, since = self._timeline.phase, self._timeline.since
            calls = calls_of(sys._current_frames().get(self._thread))
        finally:
            if sys.getswitchinterval() == quick:  # Else the script has just set its own.
                sys.setswitchinterval(usual + 1e-7)  # It is truncated to whole microseconds.
        now = time.monotonic_ns()
        self._ticks += 1
        self._count += self._is_worker or phase != STARTUP
        if self._is_worker:
            self._write_worker_sample(now, calls)
            return
        if error := uncaught_exception():  # Other threads may keep the process from exiting.
            self._ending.write_exception(error, self._timeline.steps + 1, phase)
            return
        timeline = self._timeline
        is_long = now - since > _LONG_GAP_NS
        left_loop = is_long and (timeline.is_evaluating or self.loop.was_left_by(calls))
        stack, flags = self._identify(calls, LEFT_LOOP * left_loop)
        if flags & PREPARING:  # No hook fires in an import or a compilation, yet each is progress.
            self._moved = now
        self._sample(now, (now - max(since, self._moved)) / 1e9, stack, phase)
        if self._ticks % _SAMPLES_PER_MEMORY_READING == 1:
            step = self._timeline.steps
            self._memory(now, step, resident_bytes(), available_bytes(), self.device_bytes())

    def _write_worker_sample(self, now: int, calls: Calls) -> None:
        fetching = os.path.join("_utils", "fetch.py")
        if any(path.endswith(fetching) for path, _, _ in calls):
            if not self._named:
                self._named = True
                self._journal.note("process", worker=True, worker_id=torch_state.worker_number())
            self._sample(now, 0, self._identify(calls)[0], DATA)

    def _identify(self, calls: Calls, more_flags: int = 0) -> tuple[int, int]:
        known = self._stacks.get(key := hash((calls, more_flags)))
        if known is None:
            if len(self._stacks) >= _MOST_STACKS:
                self._stacks.clear()
                self._by_frames.clear()
            frames, flags = summarize_calls(calls)
            flags |= more_flags
            if flags & PREPARING:  # Imports and compilers have endless stacks, of no interest.
                frames = [frame for frame in frames if frame.is_user]
            number = self._by_frames.get(summary := hash((*frames, flags)))
            if number is None:
                number = self._by_frames[summary] = self._ids = self._ids + 1
                self._journal.note("stack", id=number, frames=frames, flags=flags)
            known = self._stacks[key] = number, flags
        return known
