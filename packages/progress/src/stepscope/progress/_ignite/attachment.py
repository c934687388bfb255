"""One bar on one engine: what it counts, what it is called, and when it opens and closes."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from ignite.engine import Engine, Events

from stepscope.progress._forecast import Outlook, run_left, time_left, wait_share
from stepscope.progress._ignite.events import (
    EPOCH_EVENTS,
    STEP_EVENTS,
    check_events,
    is_filtered,
    unfiltered,
)
from stepscope.progress._ignite.metrics import Metrics
from stepscope.progress._ignite.open_bar import OpenBar
from stepscope.progress._ignite.timeline import Timeline
from stepscope.progress._loop import Loop
from stepscope.progress._meter import Meter
from stepscope.progress._style import Style, known_total

_STARTS = (Events.STARTED, Events.EPOCH_STARTED, Events.ITERATION_STARTED)


class Attachment:
    """Advances on `event`, and closes on `closing`. The engine's handlers keep it alive."""

    def __init__(
        self, engine: Engine, style: Callable[[], Style], metrics: Metrics, event: Any, closing: Any
    ) -> None:
        event = Events.ITERATION_COMPLETED if event is None else event
        closing = Events.EPOCH_COMPLETED if closing is None else closing
        check_events(engine, event, closing)
        self._metrics, self._event, self._closing = metrics, event, closing
        self._make_style, self._style = style, style()
        self._counts_steps, self._counts_epochs = event in STEP_EVENTS, event in EPOCH_EVENTS
        total = self._style.options.get("total")
        self._total = known_total(total)
        # Given a total, a bar that stays for the whole run counts the whole run's steps.
        self._counts_run = closing == Events.COMPLETED and total is not None
        self._meter: Meter | None = None
        self._open_bar: OpenBar | None = None
        self._steps: Loop | None = None
        self._state = engine.state
        self._attached = True
        self._timeline = Timeline.follow(engine, self)
        self._handles = [engine.add_event_handler(*pair) for pair in self._handlers()]

    def remove(self) -> None:
        if self._attached:
            self._attached = False
            for handle in self._handles:
                handle.remove()
            self.close()
            self._timeline.unfollow(self)

    @property
    def opened_at(self) -> float | None:
        return None if self._meter is None else self._meter.loop.origin.time

    def open_bar(self) -> OpenBar | None:
        if self._open_bar is None and self._meter is not None:
            self._open_bar = OpenBar(self._meter, self._style.options, self.close)
        return self._open_bar

    def resume(self) -> None:
        if self._closing in (Events.EPOCH_COMPLETED, Events.COMPLETED):
            self._open()

    def close(self) -> None:
        meter, self._meter, self._open_bar = self._meter, None, None
        if meter is not None:
            if self._timeline.steps in (None, self._steps):  # No other epoch has begun.
                meter.loop.total = self._find_total()  # The engine may only now know its length.
            meter.close()

    def _handlers(self) -> Iterator[tuple[Any, Callable[[], None]]]:
        yield Events.EPOCH_STARTED, self._epoch_started
        if self._closing == Events.COMPLETED and not self._counts_steps:
            yield Events.STARTED, self.resume
        if is_filtered(self._event):
            yield unfiltered(self._event), self._stepper(count=1, offer=False)
            yield self._event, self._stepper(count=0, offer=True)
        else:
            yield self._event, self._stepper(count=1, offer=True)
        yield self._closing, self.close

    def _epoch_started(self) -> None:
        meter = self._meter
        if self._closing == Events.EPOCH_COMPLETED:
            self.close()
            self._open()
        elif meter is None:
            if self._closing == Events.COMPLETED:
                self._open()
        else:
            self._steps = self._timeline.steps
            meter.desc, meter.loop.total = self._describe(), self._find_total()
            if self._counts_steps and not self._counts_run:
                meter.loop.n = self._position()
                meter.loop.sample(time.perf_counter())

    def _open(self, already_counted: int = 0) -> Meter | None:
        timeline = self._timeline
        if self._meter is None and self._attached and timeline.epochs is not None:
            self._style = self._make_style()
            self._steps, total = timeline.steps, self._find_total()
            if self._counts_steps and self._steps and not self._counts_run:
                self._steps.total = self._steps.total or total
            n = self._position() - already_counted
            self._meter = Meter(self._style, self._metrics, self._look, self._describe(), n, total)
            self._meter.counts_starts = self._event in _STARTS
            self._state = timeline.state
            self._meter.start()
        return self._meter

    def _stepper(self, count: int, offer: bool) -> Callable[[], None]:
        """A handler that counts, offers the state's values to the next frame, or does both."""
        metrics = self._metrics
        counted = count if self._event == Events.ITERATION_COMPLETED else 0  # By the timeline.

        # The hot path. It takes no engine, since ignite is slower to call a handler that does.
        def step() -> None:
            meter = self._meter or self._open(counted)
            if meter is None:
                return
            meter.loop.n += count
            if offer and meter.visible:
                metrics.state = self._state
                if metrics.transform is not None:
                    metrics.output = self._state.output  # The engine drops it before the next step.
                now = time.perf_counter()
                if now >= meter.due_at:
                    meter.check(now)

        return step

    def _position(self) -> float:
        """How much of what this bar counts is already done."""
        timeline = self._timeline
        if self._counts_epochs and timeline.epochs is not None:
            return timeline.epochs.n
        if self._counts_steps and timeline.steps is not None:
            under_way = timeline.steps.n
            return timeline.steps_before() + under_way if self._counts_run else under_way
        return 0 if self._event == Events.STARTED else self._style.options.get("initial", 0)

    def _find_total(self) -> float | None:
        if self._total is not None:
            return self._total
        if self._counts_steps:
            return self._timeline.epoch_length()
        if self._counts_epochs:
            return self._timeline.epoch_count()
        return 1 if self._event == Events.STARTED else None

    def _describe(self) -> str:
        state, epochs = self._timeline.state, self._timeline.epoch_count()
        desc = self._style.options.get("desc") or ("Iteration" if epochs == 1 else "Epoch")
        if self._closing in EPOCH_EVENTS and (epochs or 0) > 1:
            return f"{desc} [{state.epoch}/{epochs}]: "
        if self._closing in STEP_EVENTS and (state.epoch_length or 0) > 1:
            return f"{desc} [{state.iteration}/{state.epoch_length}]: "
        return f"{desc}: "

    def _look(self, _: Loop, now: float) -> Outlook:
        epochs, steps = self._timeline.epochs, self._steps
        if epochs is None:
            return Outlook()
        is_whole = self._counts_epochs or self._counts_run
        has_more = epochs.parent is not None or (not is_whole and (epochs.total or 0) > 1)
        left = time_left(epochs, now) if is_whole else None
        if not is_whole and self._counts_steps and steps is not None and steps.has_laps:
            left = time_left(steps, now)  # The latest steps' rate knows nothing of validation.
        return Outlook(
            left=left,
            run_left=run_left(epochs, now) if has_more else None,
            wait_share=wait_share(steps) if steps is not None else None,
        )
