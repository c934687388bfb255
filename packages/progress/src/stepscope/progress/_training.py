"""The bars of a training framework's callback: one for the epoch, and one for an evaluation."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from stepscope.progress._forecast import Outlook, finish, outlook
from stepscope.progress._latest import Latest
from stepscope.progress._loop import Loop
from stepscope.progress._meter import Meter
from stepscope.progress._style import Mode, Style, known_total


def _count(meter: Meter | None) -> None:
    if meter is not None:
        meter.loop.n += 1
        now = time.perf_counter()
        if now >= meter.due_at:
            meter.check(now)


class Training:
    """An epoch's bar stays open until the next begins, so its time includes all that follows it."""

    def __init__(self, leave: bool, mode: Mode, options: dict[str, Any]) -> None:
        if taken := sorted(options.keys() & {"desc", "total", "initial"}):
            raise TypeError(f"a callback takes no argument {taken[0]!r}: the trainer supplies it")
        self.style = Style(mode, False, {"leave": leave, **options})
        self.seconds_left: Callable[[], float | None] | None = None  # Under a time limit.
        self.steps: Meter | None = None
        self.evaluation: Meter | None = None
        self._epochs: Loop | None = None
        self._values = Latest()
        self._learnt_length: float | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for another process, has no bar open."""
        options = dict(self.style.options)
        return Training, (options.pop("leave"), self.style.mode, options)

    def begin_epoch(
        self,
        index: int,
        done: int,
        length: float | None,
        epochs: float | None,
        steps_left: float | None,
        first: int,
    ) -> None:
        """Open the bar of epoch `index`, in which `done` steps are behind.

        Args:
            index: How many epochs came before it.
            done: More than 0 if the epoch is resumed.
            length: The steps in a whole epoch, if known.
            epochs: The limit on the number of epochs, if there is one.
            steps_left: How many more steps the run may take, if there is a limit.
            first: The number by which the framework calls its first epoch.
        """
        if self.steps is not None:
            self._learnt_length = self.steps.loop.n or None
        self._close_steps(last=False)
        length = known_total(length) or self._learnt_length
        if steps_left is not None:
            reach = done + steps_left
            epochs = min(index + (reach / length if length else 1), epochs or math.inf)
            length = min(length or reach, reach)
        now = time.perf_counter()
        if self._epochs is None:
            self._epochs = Loop(now, index, epochs)
            self._epochs.enter()
        self._epochs.n, self._epochs.total = index, epochs
        self._epochs.sample(now)
        last = "" if epochs is None else f"/{math.ceil(epochs) - 1 + first}"
        self.steps = self._open(
            self.style, self._values, f"Epoch {index + first}{last}", done, length
        )

    def begin_evaluation(self, desc: str, total: float | None, leave: bool, done: int = 0) -> None:
        self.end_evaluation()
        options = self.style.options | {"leave": leave}
        if self.steps is not None and options.get("position") is not None:
            options["position"] += 1
        style = dataclasses.replace(self.style, options=options)
        self.evaluation = self._open(style, Latest(), desc, done, known_total(total))

    def show(self, values: Mapping[str, object]) -> None:
        """Show these beside the epoch's bar, from its next frame on."""
        self._values.keep_only(values)
        self._values.unread.update(values)

    def count_step(self) -> None:
        _count(self.steps)

    def count_evaluation(self) -> None:
        _count(self.evaluation)

    def end_evaluation(self) -> None:
        meter, self.evaluation = self.evaluation, None
        if meter is not None:
            meter.end()

    def stop(self) -> None:
        """Close all bars. The last epoch's stays on the screen."""
        self._close_steps(last=True)
        epochs, self._epochs = self._epochs, None
        self._values, self._learnt_length, self.seconds_left = Latest(), None, None
        if epochs is not None:
            finish(epochs, time.perf_counter())

    def _close_steps(self, last: bool) -> None:
        self.end_evaluation()
        meter, self.steps = self.steps, None
        if meter is not None:
            if last and meter.surface is not None and self._epochs is not None:
                meter.surface.leave = True
                self._epochs.total = self.seconds_left = None  # No time is left.
            meter.end()

    def _open(self, style: Style, values: Latest, desc: str, n: int, total: float | None) -> Meter:
        meter = Meter(style, values, self._look, desc, n, total)
        meter.loop.enter()
        meter.start()
        return meter

    def _look(self, loop: Loop, now: float) -> Outlook:
        found, seconds_left = outlook(loop, now), self.seconds_left
        limit = None if seconds_left is None else seconds_left()
        if limit is None:
            return found
        return found._replace(run_left=min(max(limit, 0), found.run_left or math.inf))
