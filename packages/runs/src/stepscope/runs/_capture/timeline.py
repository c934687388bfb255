"""Cutting one thread's time into steps and phases. It knows nothing of torch, and is the hot path.

Fetches, backward passes and checkpoints are spans, with a known phase. The gaps between them are
forward if they built the autograd graph, else optimizer inside an update, else other. A gap is
shown as whatever it was in the step before, and renamed if that proves wrong.
"""

import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from stepscope.runs._capture.passes import Ledger, Pass, judge
from stepscope.runs._schema import (
    BACKWARD,
    DATA,
    FORWARD,
    NEW_EPOCH,
    NEW_OPTIMIZER,
    OPTIMIZER,
    OTHER,
    STARTUP,
    VALIDATION,
)

_MOST_UNDECIDED = 64
_MOST_GUESSES = 1024


class Listener(Protocol):
    def show(self, phase: int) -> None: ...
    def rename(self, phase: int) -> None: ...
    def found_training_pass(self, iterator: object) -> None: ...
    def completed(self, step: int, end: int, spent: list[int], flags: int, again: bool) -> None: ...


class Timeline:
    def __init__(self, listener: Listener, clock: Callable[[], int] = time.monotonic_ns) -> None:
        self.graph_size: Callable[[], int] = int
        """Grows when the autograd graph does."""
        self.on_interval: Callable[[int, Ledger], None] | None = None
        self.steps, self.phase, self.since = 0, STARTUP, clock()
        self.in_span = self.updating = self.started = self.manual = False
        self._listener, self._clock = listener, clock
        self._own = self._ledger = Ledger()  # The step's, and the one that time is going to.
        self._previous = self._own.spent
        self._flags = self._previous_flags = self._graph = self._position = 0
        self._passes: dict[weakref.ref[Any], Pass] = {}
        self._undecided: list[Pass] = []
        self._last_pass: Pass | None = None
        self._evaluation: Pass | None = None
        self._fed = False
        self._last_span = OTHER
        self._guesses: dict[tuple[int, int, int], int] = {}
        self._place = (0, 0, 0)
        self._last_optimizer = 0
        self._updated: set[weakref.ref[Any]] = set()
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()

    def begin_span(self, phase: int) -> None:
        if phase == BACKWARD:
            self._begin_training(BACKWARD)
        else:
            self._close_gap(phase)
        self.in_span = True
        self._show(phase)

    def end_span(self, phase: int) -> None:
        self._close(phase)
        self.in_span = False
        self._open_gap(phase)

    def begin_fetch(self, iterator: object | None) -> Pass:
        """Begin waiting for a batch, or with None, for a new iterator."""
        self._close_gap(DATA)
        current = None if iterator is None else self._passes.get(weakref.ref(iterator))
        if current is None:
            current = Pass()
            if iterator is not None:
                self.name_pass(current, iterator)
        if current.is_training:
            self._ledger = self._own
        else:
            self._follow(current)
            if iterator is not None:
                current.count_fetch()
        self._last_pass, self.in_span = current, True
        self._show(VALIDATION if self._looks_like_validation() else DATA)
        return current

    def name_pass(self, current: Pass, iterator: object) -> None:
        self._passes = {key: each for key, each in self._passes.items() if key() is not None}
        current.iterator = weakref.ref(iterator)
        self._passes[current.iterator] = current

    def end_fetch(self, current: Pass, *, exhausted: bool) -> None:
        self._close(DATA)
        if exhausted:
            current.exhausted, self._ledger = True, self._own
        elif current.is_training:
            self._fed = True
        self.in_span = False
        self._open_gap(DATA)

    def begin_evaluation(self) -> None:
        """A model has gone into eval mode. It is validation if one leaves it before a backward."""
        if self._evaluation is None and self.started:
            self._close_gap(VALIDATION)
            self._evaluation = Pass()
            self._follow(self._evaluation)

    def end_evaluation(self) -> None:
        if self._evaluation is not None:
            if self._ledger is self._evaluation.ledger:
                self._close(OTHER)
                self._rename(VALIDATION)
                self._ledger = self._own
                self._open_gap(OTHER)
            self._evaluation.ledger.is_validation = True
            self._evaluation = None

    def begin_update(self) -> None:
        self._begin_training(OPTIMIZER)
        self.updating = True
        self._open_gap(OPTIMIZER)

    def end_update(self, optimizer: object | None) -> None:
        """End an update. None means that it raised, and completes no step."""
        self._close_gap(OTHER)
        self.updating = False
        if optimizer is not None and not self.manual:
            self._complete(again=self._joins_last_step(optimizer))
            self._last_optimizer, self._position = id(optimizer), 0
        self._open_gap(OTHER)

    def begin_manual_step(self) -> None:
        self.manual = True
        if not self.started:
            self._begin_training(OTHER)
            self._open_gap(OTHER)

    def end_manual_step(self) -> None:
        self._begin_training(OTHER)
        self._complete(again=False)
        self._position = 0
        self._open_gap(OTHER)

    def finish(self) -> list[int]:
        """Nanoseconds by phase since the last step."""
        if not self.in_span:
            self._close_gap(OTHER)
        self._last_pass = None
        self._decide()
        return self._own.spent

    def _joins_last_step(self, optimizer: object) -> bool:
        """A step ends for good only when one of its optimizers updates again."""
        key = weakref.ref(optimizer)
        if key not in self._updated:
            joins = any(earlier() is not None for earlier in self._updated)
            if optimizer not in self._optimizers:
                self._optimizers.add(optimizer)
                self._flags |= NEW_OPTIMIZER
                joins &= not self._flags & NEW_EPOCH  # That is another training, not a partner.
            if joins:
                self._updated.add(key)
                return True
        self._updated = {key}
        return False

    def _complete(self, *, again: bool) -> None:
        spent, flags = self._own.spent, self._flags
        if again:
            spent = [a + b for a, b in zip(self._previous, spent, strict=True)]
            flags |= self._previous_flags
        else:
            self.steps += 1
        self._previous, self._previous_flags = spent, flags
        self._own.spent, self._flags = [0] * len(spent), 0
        self._listener.completed(self.steps, self.since, spent, flags, again)

    def _begin_training(self, phase: int) -> None:
        if self._undecided:
            # The gap that ends here is the step's, whatever the passes before it prove to be.
            self.started |= self._ledger is not self._own
            self._ledger = self._own
        self._close_gap(phase)
        self.started = True
        if self._undecided:
            self._decide()
        self._fed = False

    def _follow(self, current: Pass) -> None:
        if current not in self._undecided:
            if len(self._undecided) >= _MOST_UNDECIDED:
                self._decide()
            self._undecided.append(current)
        self._ledger = current.ledger

    def _decide(self) -> None:
        judge(self._undecided, self._last_pass, fed=self._fed)
        for each in self._undecided:
            for phase, spent in enumerate(each.ledger.spent):
                is_validation = each.ledger.is_validation and phase <= OTHER
                self._own.spent[VALIDATION if is_validation else phase] += spent
            if each.is_training:
                self._flags |= NEW_EPOCH
                self._listener.found_training_pass(each.iterator and each.iterator())
            each.restart()
        self._undecided, self._ledger, self._evaluation = [], self._own, None

    def _looks_like_validation(self) -> bool:
        last = self._last_pass
        return last is not None and self._ledger is last.ledger and last.works_between_fetches

    def _close(self, phase: int) -> None:
        now = self._clock()
        self._ledger.spent[phase] += now - self.since
        self.since = now
        if self.on_interval:
            self.on_interval(phase, self._ledger)

    def _open_gap(self, last_span: int) -> None:
        self._last_span, self._graph = last_span, self.graph_size()
        self._position += 1
        self._place = (self._last_optimizer, self._position, last_span)
        if self._ledger is not self._own and self._looks_like_validation():
            self._show(VALIDATION)
        elif not self.started and self._ledger is self._own:
            self._show(STARTUP)
        elif (guess := self._guesses.get(self._place)) is not None:
            self._show(guess)
        else:
            self._show(OPTIMIZER if self.updating else FORWARD if last_span == DATA else OTHER)

    def _close_gap(self, following: int) -> None:
        if not self.started and self._ledger is self._own:
            self.since = self._clock()
            return
        # After a backward, `total += loss` grows the graph too, and is no forward pass.
        leads_on = following == BACKWARD or self._last_span == DATA
        built = leads_on and self.graph_size() != self._graph
        phase = FORWARD if built else OPTIMIZER if self.updating else OTHER
        self._close(phase)
        if phase != self.phase and self.phase != VALIDATION:
            if len(self._guesses) >= _MOST_GUESSES:
                self._guesses.clear()
            self._guesses[self._place] = phase
            self._rename(phase)

    def _show(self, phase: int) -> None:
        if phase != self.phase or phase != VALIDATION:  # A renaming must find only its own gap.
            self.phase = phase
            self._listener.show(phase)

    def _rename(self, phase: int) -> None:
        self.phase = phase
        self._listener.rename(phase)
