"""One process's watcher: it takes what the hooks see, and hands it to the parts that need it."""

import os
import sys
import threading
import time
import traceback
from types import FrameType
from typing import Any

from stepscope.core.plugin import Journal
from stepscope.runs._capture import torch_state
from stepscope.runs._capture.cruise import CRUISE, OFF
from stepscope.runs._capture.device import DeviceTimer
from stepscope.runs._capture.ending import Ending
from stepscope.runs._capture.journal_writer import BRIEF_NS, JournalWriter
from stepscope.runs._capture.loop import Loop, positions_of
from stepscope.runs._capture.loss import LossProbe
from stepscope.runs._capture.nan_hunt import NanHunt
from stepscope.runs._capture.run_queue import RunQueue
from stepscope.runs._capture.sampler import Sampler
from stepscope.runs._capture.timeline import Timeline
from stepscope.runs._schema import BACKWARD, CHECKPOINT, FIND_NAN_VARIABLE, LAUNCH_VARIABLE
from stepscope.runs._stacks import Calls, calls_of, summarize_calls

_get_ident = threading.get_ident
_LONGEST_CRUISE_NS = 250_000_000


def _first(roots: object) -> object:
    return roots[0] if isinstance(roots, list | tuple) and roots else roots


class Watcher:
    """Dormant, with no file or thread, until `wake()` or the first sign of training.

    It follows one thread. A `begin_` method returns something true if its `end_` is wanted.
    """

    def __init__(self, journal: Journal) -> None:
        self.stopped = False
        self._journal, self._writer = journal, JournalWriter(journal)
        self._timeline, self._ending = Timeline(self._writer), Ending(journal)
        self.sampler = Sampler(journal, self._timeline, self._ending)
        self._loss = LossProbe(journal)
        self._device: DeviceTimer | None = None
        self._hunt: NanHunt | None = None
        self._thread: int | None = None
        self._held_at = 0
        self._awake = self._is_worker = self._scaled = self._knows_device = False
        self._backward_calls: Calls = ()
        self._update_frame: FrameType | None = None
        self._updated_in_backward: object | None = None
        self._compile: tuple[int, str] | None = None

    @property
    def step(self) -> int | None:
        """The number of the step in progress."""
        return self._timeline.steps + 1 if self._timeline.started else None

    def wake(self) -> None:
        if not self._awake:
            self._awake = True
            self._journal.note("watch", launch=os.environ.get(LAUNCH_VARIABLE), cwd=os.getcwd())
            self._ending.catch_fatal_signals()
            self.sampler.start(_get_ident())
            if "torch" in sys.modules and torch_state.is_ready():
                self.found_torch()

    def resume(self) -> None:
        if self._awake:
            self.sampler.start(self._thread or _get_ident())

    def found_torch(self) -> None:
        if self._awake and self._hunt is None:
            self._timeline.graph_size = torch_state.graph_size()
            self._journal.note("torch", version=sys.modules["torch"].__version__)
            self.found_process_group()
            if first := os.environ.get(FIND_NAN_VARIABLE):
                self._hunt = NanHunt(self._journal, int(first))

    def found_process_group(self) -> None:
        if not self._is_worker and (place := torch_state.place_in_group()):
            self.wake()
            self._journal.note("process", rank=place[0], world_size=place[1], worker=False)
            self._journal.note("group")
            self._writer.queue_every_ns = BRIEF_NS  # Ranks are compared step by step.

    def become_worker(self) -> None:
        """This is a DataLoader's worker: sample it, and take nothing in it for a step."""
        self._is_worker = True
        self.sampler.start(_get_ident(), worker=True)

    def created_optimizer(self) -> None:
        """The last chance to start a NaN search before the first step's forward pass."""
        if FIND_NAN_VARIABLE in os.environ and not self._is_worker:
            self.wake()
            if self._hunt:
                self._hunt.prepare(self._timeline.steps + 1)

    def settle(self) -> None:
        """Leave the fast path."""
        self._update_frame = CRUISE.settle()

    def begin_fetch(self, iterator: object | None) -> bool:
        if self._thread != _get_ident() and not self._adopt(trains=False):
            return False
        if self._timeline.in_span:
            return False
        if self._update_frame:
            self._drop_failed_update()
        self._timeline.begin_fetch(iterator)
        return True

    def end_fetch(self, exhausted: bool, new_iterator: object = None) -> None:
        self._timeline.end_fetch(exhausted, new_iterator)

    def saw_error(self, error: BaseException) -> None:
        self._ending.saw(error, self._timeline.phase)

    def thread_raised(self, error: BaseException | None) -> None:
        if self._thread == _get_ident() and isinstance(error, Exception):
            self._ending.write_exception(error, self._timeline.steps + 1, self._timeline.phase)

    def give_up(self) -> None:
        self.stopped, CRUISE.at, CRUISE.frame = True, OFF, None
        self.sampler.stop()
        if self._awake:
            self._journal.note("stopped")

    def begin_backward(self, roots: Any) -> bool:
        if self._thread != _get_ident() and not self._adopt(trains=True):
            return False
        timeline = self._timeline
        if timeline.in_span:
            return False
        if not self._knows_device:
            self._learn_device(_first(roots))
        if self._hunt:
            self._hunt.before_backward(timeline.steps + 1, roots, scaled=self._scaled)
        timeline.begin_span(BACKWARD)
        if timeline.since >= self._loss.due:
            self._backward_calls = calls_of(sys._getframe())
        if timeline.since - self._held_at > BRIEF_NS:
            self._held_at = timeline.since
            self._loss.hold(timeline.steps + 1, _first(roots))
        return True

    def end_backward(self) -> None:
        self._timeline.end_span(BACKWARD)
        if self._updated_in_backward is not None:
            optimizer, self._updated_in_backward = self._updated_in_backward, None
            self._timeline.end_update(optimizer)
            self._after_update(sys._getframe())

    def saw_scaler(self) -> None:
        if not self._scaled:
            self._scaled = True
            self._journal.note("scaler")

    def begin_update(self, optimizer: object, frame: FrameType, by_scaler: bool = False) -> bool:
        """`frame` stays on the stack for the length of the update."""
        if self._timeline.in_span:
            if self._updated_in_backward is None and self._timeline.phase == BACKWARD:
                self._updated_in_backward = optimizer
            return False
        if self._thread != _get_ident() and not self._adopt(trains=True):
            return False
        if self._hunt and not by_scaler:
            self._hunt.before_update(self._timeline.steps + 1, optimizer, scaled=self._scaled)
        if self._update_frame:
            self._drop_failed_update()
            if self._update_frame:
                return False
        self._update_frame = frame
        self._timeline.begin_update()
        return True

    def end_update(self, optimizer: object | None, frame: FrameType) -> None:
        if frame is self._update_frame:
            self._update_frame = None
            self._timeline.end_update(optimizer)
            if not self._timeline.manual:
                self._after_update(frame.f_back)
                if self._timeline.was_plain and optimizer is not None:
                    self._try_cruising(optimizer)

    def begin_checkpoint(self) -> bool:
        if self._thread != _get_ident() or self._timeline.in_span:
            return False
        self._timeline.begin_span(CHECKPOINT)
        return True

    def end_checkpoint(self) -> None:
        self._timeline.end_span(CHECKPOINT)

    def changed_mode(self, training: bool) -> bool:
        timeline = self._timeline
        if self._thread != _get_ident() or timeline.in_span or timeline.updating:
            return False
        (timeline.end_evaluation if training else timeline.begin_evaluation)()
        return True

    def begin_manual_step(self) -> bool:
        if self._thread != _get_ident() and not self._adopt(trains=True):
            return False
        if self._hunt:
            self._hunt.prepare(self._timeline.steps + 1)
        self._timeline.begin_manual_step()
        return True

    def end_manual_step(self) -> None:
        self._timeline.end_manual_step()
        self._after_update(sys._getframe())

    def begin_compile(self, identity: str) -> None:
        self._compile = time.monotonic_ns(), identity

    def end_compile(self) -> None:
        if self._compile and self._awake:
            (start, identity), self._compile = self._compile, None
            self._journal.note(
                "compile",
                step=self._timeline.steps + 1,
                id=identity,
                seconds=(time.monotonic_ns() - start) / 1e9,
                frames=summarize_calls(calls_of(sys._getframe()))[0],
            )

    def finish(self, error: BaseException | None) -> None:
        self.stopped = True
        self.sampler.stop()
        if CRUISE.at:  # On another thread.
            self.settle()
        if self._awake:
            if self._hunt:
                self._hunt.stop()
            timeline = self._timeline
            self._ending.write(error, timeline.steps + 1, timeline.phase)
            self._writer.write_outside(timeline.steps + 1, timeline.finish())
            self._loss.look()
            if self._device:
                self._device.collect()
            self._writer.close()

    def release_device(self) -> None:
        """Free the device's objects now. Left to the collector, a forked child might free them."""
        self._device = self._timeline.on_interval = None
        self._loss, self.sampler.device_bytes = LossProbe(self._journal), int

    def _adopt(self, *, trains: bool) -> bool:
        """Follow the calling thread, unless another is training. A prefetching one is not."""
        timeline, thread = self._timeline, _get_ident()
        if self._is_worker or (timeline.in_span and timeline.phase == BACKWARD):
            return False
        if not trains and (self._thread or thread != threading.main_thread().ident):
            return False
        if timeline.started and self._thread in {each.ident for each in threading.enumerate()}:
            return False
        self.wake()
        if CRUISE.at:  # On a thread that has ended.
            self.settle()
        self._thread, timeline.in_span = thread, False
        self.sampler.start(thread)
        if self._writer.run_queue:
            self._writer.run_queue.close()
        self._writer.run_queue = RunQueue()
        if "NVTX_INJECTION64_PATH" in os.environ:
            from stepscope.profiling.plugin import phase_mirror

            self._writer.mirror_to(phase_mirror())
        return True

    def _learn_device(self, loss: object) -> None:
        self._knows_device = True
        device = torch_state.device_of(loss)
        self._journal.note("process", worker=False)
        self._journal.note(
            "setup", device=device.partition(":")[0], sharded=torch_state.is_sharded()
        )
        if clock := torch_state.device_clock(device):
            self._device = DeviceTimer(self._journal, clock)
            self._timeline.on_interval = self._device.close_interval
            self._loss.clock, self.sampler.device_bytes = clock, clock.allocated_bytes

    def _drop_failed_update(self) -> None:
        """An update that raises skips torch's post hook, and shows only by leaving the stack."""
        callers = traceback.walk_stack(sys._getframe())
        if not any(frame is self._update_frame for frame, _ in callers):
            self._update_frame = None
            self._timeline.end_update(None)

    def _try_cruising(self, optimizer: object) -> None:
        timeline = self._timeline
        until = min(self._loss.due, timeline.since + _LONGEST_CRUISE_NS)  # It holds no loss.
        is_worthwhile = until - timeline.since > 2 * sum(timeline.previous)
        if is_worthwhile and not (self._hunt or self._scaled or self._writer.is_mirrored):
            CRUISE.engage(timeline, self._writer, optimizer, until)

    def _after_update(self, caller: FrameType | None) -> None:
        if self._timeline.since >= self._loss.due:
            self._loss.look()
            backward, self._backward_calls = self._backward_calls, ()
            if backward or not self._knows_device:  # Else the look fell due in mid-step.
                self.sampler.loop = Loop(positions_of(caller), backward)
        if self._device:
            self._device.end_step(self._timeline.steps)
        if self._hunt:
            self._hunt.next_step(self._timeline.steps + 1)
