"""An engine's run as two nested loops, epochs and steps. All use of its private names is here."""

import math
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from ignite.engine import Engine, Events, State

from stepscope.progress._forecast import finish
from stepscope.progress._loop import Loop


class Follower(Protocol):
    def resume(self) -> None:
        """A run goes on after `interrupt()`, or is first seen in the middle of an epoch."""

    def close(self) -> None:
        """The run has stopped, for whatever reason."""


def allows(engine: Engine, event: object) -> bool:
    return event in engine._allowed_events


def _before_fatal_exception(engine: Any, action: Callable[[], None]) -> Callable[[], None]:
    """Call `action` when an exception or Ctrl-C ends the run. Returns a function that undoes this.

    A handler of EXCEPTION_RAISED would swallow the exception, or change what the user's own
    handlers see. `Patch` would not do either: `vars(engine)` slows every later step by a quarter.
    """
    original = engine._handle_exception

    def handle_exception(error: BaseException) -> None:
        if engine._dataloader_iter is None:  # Or else a handler may yet save the run.
            action()
        original(error)

    def undo() -> None:
        if engine._handle_exception is handle_exception:
            del engine._handle_exception
            if engine._handle_exception != original:
                engine._handle_exception = original

    engine._handle_exception = handle_exception
    return undo


class Timeline:
    """Times one engine for all the bars on it. Between runs, it does not keep the engine alive."""

    def __init__(self, engine: Engine) -> None:
        self.epochs: Loop | None = None  # None between runs.
        self.steps: Loop | None = None  # None between epochs.
        self._engine = weakref.ref(engine)
        self._followers: list[Follower] = []
        self._base: int | None = None  # The iteration at which this epoch's count was 0.
        self._asked = 0.0
        self._unwatch: Callable[[], None] | None = None
        handlers: dict[Events, Callable[[], None]] = {
            Events.STARTED: self._run_started,
            Events.EPOCH_STARTED: self._epoch_started,
            Events.GET_BATCH_STARTED: self._fetch_started,
            Events.GET_BATCH_COMPLETED: self._fetch_ended,
            Events.ITERATION_COMPLETED: self._step_ended,
            Events.EPOCH_COMPLETED: self._end_epoch,
            Events.COMPLETED: self._stop,
            Events.TERMINATE: self._stop,
            Events.INTERRUPT: self._stop,
        }
        self._handles = [engine.add_event_handler(*pair) for pair in handlers.items()]

    @classmethod
    def follow(cls, engine: Engine, follower: Follower) -> "Timeline":
        """The engine's timeline. Its handlers run before any that are added from now on."""
        if engine not in _timelines:
            _timelines[engine] = cls(engine)
        _timelines[engine]._followers.append(follower)
        return _timelines[engine]

    def unfollow(self, follower: Follower) -> None:
        self._followers.remove(follower)
        engine = self._engine()
        if not self._followers and engine is not None:
            self._stop()
            del _timelines[engine]
            for handle in self._handles:
                handle.remove()

    @property
    def engine(self) -> Engine:
        engine = self._engine()
        assert engine is not None, "only a live engine fires events"
        return engine

    @property
    def state(self) -> State:
        return self.engine.state

    def epoch_count(self) -> int | None:
        """How many epochs the run has, a last short one included."""
        laps = self._laps()
        return None if laps is None else math.ceil(laps)

    def epoch_length(self) -> int | None:
        """How many steps this epoch has. With only `max_iters` known, that is its bound."""
        state = self.state
        limits = [state.epoch_length]
        if state.max_iters is not None:
            limits.append(state.max_iters - self.steps_before())
        return min((limit for limit in limits if limit is not None), default=None)

    def steps_before(self) -> int:
        """How many steps the earlier epochs had."""
        return self._base or 0

    def _laps(self) -> float | None:
        state = self.state
        if state.max_iters is None:
            return state.max_epochs
        if not state.epoch_length:
            return None
        if self._base is None:
            return state.max_iters / state.epoch_length
        return state.epoch - 1 + (state.max_iters - self._base) / state.epoch_length

    def _start(self, epochs_done: int) -> Loop:
        # With no total until an epoch begins, what runs before that is not taken for one.
        self.epochs = Loop(time.perf_counter(), epochs_done, None)
        self.epochs.enter()
        self._unwatch = _before_fatal_exception(self.engine, self._stop)
        return self.epochs

    def _run_started(self) -> None:
        self._stop()
        self._base = None
        if self._followers:
            self._start(self.state.epoch)

    def _epoch_started(self) -> None:
        self._end_epoch()  # `terminate_epoch` can skip EPOCH_COMPLETED.
        engine, state = self.engine, self.state
        skipped = engine._init_iter
        if skipped is None and engine._dataloader_iter is None and state.epoch_length:
            skipped = state.iteration % state.epoch_length  # It resumes from a checkpoint.
        self._base = state.iteration - (skipped or 0)
        self._begin_epoch(skipped or 0)

    def _begin_epoch(self, steps_done: int) -> None:
        if not self._followers:  # The last one left while this event was being fired.
            return
        epochs_done, now = self.state.epoch - 1, time.perf_counter()
        epochs = self.epochs or self._start(epochs_done)
        epochs.n, epochs.total = epochs_done, self._laps()
        if epochs_done == epochs.origin.n:
            epochs.restart(now)
        epochs.sample(now)
        self.steps = Loop(now, steps_done, self.epoch_length())
        self.steps.enter()

    def _resume(self, steps_under_way: int) -> None:
        state = self.state
        if self._base is None:
            self._base = (state.epoch - 1) * (state.epoch_length or 0)
        self._begin_epoch(max(state.iteration - self._base - steps_under_way, 0))
        for follower in self._followers:
            follower.resume()

    def _fetch_started(self) -> None:
        if self.steps is None:
            self._resume(0)
        self._asked = time.perf_counter()

    def _fetch_ended(self) -> None:
        if self.steps is not None:
            self.steps.waited += time.perf_counter() - self._asked

    def _step_ended(self) -> None:
        if self.steps is None:
            self._resume(1)
        steps = self.steps
        if steps is not None:
            steps.n += 1
            now = time.perf_counter()
            if now >= steps.sample_at:
                steps.sample(now)

    def _end_epoch(self) -> None:
        steps, self.steps = self.steps, None
        if steps is not None:
            finish(steps, time.perf_counter())

    def _stop(self) -> None:
        try:
            for follower in self._followers[::-1]:
                follower.close()
        finally:
            self._end_epoch()
            epochs, self.epochs = self.epochs, None
            if epochs is not None:
                finish(epochs, time.perf_counter())
            unwatch, self._unwatch = self._unwatch, None
            if unwatch is not None:
                unwatch()


_timelines: weakref.WeakKeyDictionary[Engine, Timeline] = weakref.WeakKeyDictionary()
