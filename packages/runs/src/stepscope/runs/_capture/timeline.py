"""Cutting one thread's time into steps and phases. It knows nothing of torch, and is the hot path.

Fetches, backward passes and checkpoints are spans, with a known phase. The gaps between them are
forward if they built the autograd graph, else optimizer inside an update, else other. A gap is
shown as whatever it was in the step before, and renamed if that proves wrong.

Between two of torch's calls the caches are cold, and each Python call costs most of a microsecond.
So `_leave_gap` and `_enter_gap` do their work in line.
"""

import time
import weakref
from collections.abc import Callable, Sequence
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
    PHASES,
    STARTUP,
    VALIDATION,
)

_MOST_UNDECIDED = 64
_MOST_GUESSES = 1024


class Listener(Protocol):
    show: Sequence[Callable[[], None]]
    """For each phase, a function that enters it."""

    def rename(self, phase: int) -> None: ...
    def found_training_pass(self, iterator: object) -> None: ...
    def completed(self, step: int, end: int, spent: list[int], flags: int, again: bool) -> None: ...


class _Unheard:
    show: Sequence[Callable[[], None]] = [lambda: None] * len(PHASES)

    def rename(self, phase: int) -> None: ...
    def found_training_pass(self, iterator: object) -> None: ...
    def completed(self, step: int, end: int, spent: list[int], flags: int, again: bool) -> None: ...


_UNHEARD = _Unheard()


class Timeline:
    def __init__(self, listener: Listener, clock: Callable[[], int] = time.monotonic_ns) -> None:
        self.graph_size: Callable[[], int] = int
        """Grows when the autograd graph does."""
        self.on_interval: Callable[[int, Ledger], None] | None = None
        self.steps, self.phase, self.since = 0, STARTUP, clock()
        self.in_span = self.updating = self.started = self.manual = False
        self._listener, self._clock = listener, clock
        self._own = self._ledger = Ledger()  # The step's, and the one that time is going to.
        self.previous = self._own.spent
        self._flags = self._previous_flags = self._graph = 0
        self._place = 0  # Stands for the optimizer that last updated, and the spans since.
        self._passes: dict[weakref.ref[Any], Pass] = {}
        self._undecided: list[Pass] = []
        self._last_pass: Pass | None = None
        self.plain_from = 0
        """The first step that `was_plain` may be true of."""
        self._spans = self._spans_in_last_step = 0
        self._evaluation: Pass | None = None
        self._fed = False
        self._last_span = OTHER
        self._guesses: dict[int, int] = {}
        self._updated: set[int] = set()  # A step ends for good when one of these updates again.
        self._optimizers: dict[int, weakref.ref[Any]] = {}

    @property
    def is_evaluating(self) -> bool:
        """Whether a model is in eval mode, with no loader to show its progress."""
        evaluation = self._evaluation
        return evaluation is not None and self._ledger is evaluation.ledger

    @property
    def was_plain(self) -> bool:
        """Whether the step that has just ended was at most a fetch, a backward and an update."""
        fetches = bool(self.previous[DATA])
        return (
            self._spans_in_last_step == 1 + fetches
            and self.previous[BACKWARD] > 0
            and self.previous[FORWARD] > 0
            and len(self._updated) == 1
            and self.steps >= self.plain_from
            and not (self.manual or self._undecided or self._previous_flags or self.on_interval)
            and (not fetches or bool(self._last_pass and self._last_pass.is_training))
        )

    @property
    def plain_iterator(self) -> weakref.ref[Any] | None:
        """What that step fetched from."""
        return self._last_pass.iterator if self._last_pass and self.previous[DATA] else None

    def replay(self, times: Sequence[int], events: Sequence[Callable[[], object]]) -> None:
        """Catch up with a plain step that began at the first time, and has had an event at each
        of the others. They have been shown already.
        """
        clock, listener, graph_size, shown = (
            self._clock,
            self._listener,
            self.graph_size,
            self.phase,
        )
        self._listener, self.graph_size, self.since = _UNHEARD, self._grown_graph, times[0]
        try:
            for now, event in zip(times[1:], events, strict=False):
                self._clock = lambda now=now: now  # type: ignore[misc]
                event()
        finally:
            self._clock, self._listener, self.graph_size = clock, listener, graph_size
            self.phase = shown
        if shown != FORWARD:  # Else the growth is this gap's, and is yet to be seen.
            self._graph = graph_size()

    def _grown_graph(self) -> int:
        return self._graph - 1

    def begin_span(self, phase: int) -> None:
        if phase == BACKWARD:
            if self._undecided or not self.started:
                self._begin_training(BACKWARD)
                self._show(BACKWARD)
            else:
                self._leave_gap(BACKWARD, BACKWARD)
            self._fed = False
        else:
            self._leave_gap(phase, phase)
        self.in_span = True

    def end_span(self, phase: int) -> None:
        self.in_span = False
        self._enter_gap(phase, True)

    def begin_fetch(self, iterator: object | None) -> None:
        """Begin waiting for a batch, or with None, for a new iterator."""
        current = None if iterator is None else self._passes.get(weakref.ref(iterator))
        if current is not None and current.is_training:
            self._leave_gap(DATA, DATA)
            self._ledger, self._last_pass, self.in_span = self._own, current, True
            return
        self._leave_gap(DATA)
        if current is None:
            current = Pass()
            if iterator is not None:
                self._name_pass(current, iterator)
        self._follow(current)
        if iterator is not None:
            current.count_fetch()
        self._last_pass, self.in_span = current, True
        self._show(VALIDATION if self._looks_like_validation() else DATA)

    def _name_pass(self, current: Pass, iterator: object) -> None:
        self._passes = {key: each for key, each in self._passes.items() if key() is not None}
        current.iterator = weakref.ref(iterator)
        self._passes[current.iterator] = current

    def end_fetch(self, exhausted: bool, new_iterator: object = None) -> None:
        current = self._last_pass
        assert current is not None
        if new_iterator is not None:
            self._name_pass(current, new_iterator)
        self.in_span = False
        if exhausted:
            self._close(DATA)
            # A prefetching wrapper finds the end before the model has had the last batch.
            evaluation = None if current.is_training else self._evaluation
            current.exhausted, self._ledger = True, evaluation.ledger if evaluation else self._own
        elif current.is_training:
            self._fed = True
        self._enter_gap(DATA, not exhausted)

    def begin_evaluation(self) -> None:
        """A model has gone into eval mode. It is validation if one leaves it before a backward."""
        if self._evaluation is None and self.started:
            self._leave_gap(VALIDATION)
            self._evaluation = Pass()
            self._follow(self._evaluation)

    def end_evaluation(self) -> None:
        if self._evaluation is not None:
            if self._ledger is self._evaluation.ledger:
                self._close(OTHER)
                self._rename(VALIDATION)
                self._ledger = self._own
                self._enter_gap(OTHER)
            self._evaluation.ledger.is_validation = True
            self._evaluation = None

    def begin_update(self) -> None:
        if self._undecided or not self.started:
            self._begin_training(OPTIMIZER)
        else:
            self._leave_gap(OPTIMIZER)
        self.updating, self._fed = True, False
        self._enter_gap(OPTIMIZER)

    def end_update(self, optimizer: object | None) -> None:
        """End an update. None means that it raised, and completes no step."""
        self._leave_gap(OTHER)
        self.updating = False
        if optimizer is not None and not self.manual:
            key = id(optimizer)  # Not every optimizer can be hashed.
            known = self._optimizers.get(key)
            if known is None or known() is not optimizer:
                again = self._meet(optimizer)
            else:
                again = key not in self._updated
            self._updated = self._updated | {key} if again else {key}
            self._complete(again)
            self._place = key
        self._enter_gap(OTHER)

    def begin_manual_step(self) -> None:
        self.manual = True
        if not self.started:
            self._begin_training(OTHER)
            self._enter_gap(OTHER)

    def end_manual_step(self) -> None:
        self._begin_training(OTHER)
        self._complete(again=False)
        self._place = 0
        self._enter_gap(OTHER)

    def finish(self) -> list[int]:
        """Nanoseconds by phase since the last step."""
        if not self.in_span:
            self._leave_gap(OTHER)
        self._last_pass = None
        self._decide()
        return self._own.spent

    def _meet(self, optimizer: object) -> bool:
        """Whether a new optimizer is a partner in the last step, and not the start of another."""
        self._optimizers = {key: ref for key, ref in self._optimizers.items() if ref() is not None}
        has_partner = not self._updated.isdisjoint(self._optimizers)
        has_own_batch = self.steps > 1 and self._own.spent[DATA] > 0
        self._optimizers[id(optimizer)] = weakref.ref(optimizer)
        self._flags |= NEW_OPTIMIZER
        return has_partner and not has_own_batch

    def _complete(self, again: bool) -> None:
        spent, flags = self._own.spent, self._flags
        if again:
            spent = [a + b for a, b in zip(self.previous, spent, strict=True)]
            flags |= self._previous_flags
        else:
            self.steps += 1
        self._spans_in_last_step, self._spans = self._spans, 0
        self.previous, self._previous_flags = spent, flags
        self._own.spent, self._flags = [0] * len(spent), 0
        self._listener.completed(self.steps, self.since, spent, flags, again)

    def _begin_training(self, phase: int) -> None:
        if self._undecided:
            # The gap that ends here is the step's, whatever the passes before it prove to be.
            self.started |= self._ledger is not self._own
            self._ledger = self._own
        self._leave_gap(phase)
        self.started = True
        if self._undecided:
            self._decide()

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

    def _enter_gap(self, last_span: int, close_span: bool = False) -> None:
        ledger = self._ledger
        if close_span:
            self._spans += 1
            now = self._clock()
            ledger.spent[last_span] += now - self.since
            self.since = now
            if self.on_interval:
                self.on_interval(last_span, ledger)
        self._last_span = last_span
        self._place = place = (self._place * 11 + last_span + 1) & 0xFFFFFF
        if ledger is not self._own:
            if self._looks_like_validation():
                self._show(VALIDATION)
                return
        elif not self.started:
            self._show(STARTUP)
            return
        guess = self._guesses.get(place)
        if guess is None:
            guess = OPTIMIZER if self.updating else FORWARD if last_span == DATA else OTHER
        self.phase = guess
        self._listener.show[guess]()

    def _leave_gap(self, following: int, show: int | None = None) -> None:
        now, ledger = self._clock(), self._ledger
        if self.started or ledger is not self._own:
            # After a backward, `total += loss` grows the graph too, and is no forward pass.
            leads_on = following == BACKWARD or self._last_span == DATA
            if leads_on and (graph := self.graph_size()) != self._graph:
                phase, self._graph = FORWARD, graph
            else:
                phase = OPTIMIZER if self.updating else OTHER
            ledger.spent[phase] += now - self.since
            if self.on_interval:
                self.on_interval(phase, ledger)
            if phase != self.phase and self.phase != VALIDATION:
                if len(self._guesses) >= _MOST_GUESSES:
                    self._guesses.clear()
                self._guesses[self._place] = phase
                self._rename(phase)
        elif following == DATA:
            self._graph = self.graph_size()
        self.since = now
        if show is not None:
            self.phase = show
            self._listener.show[show]()

    def _show(self, phase: int) -> None:
        if phase != self.phase or phase != VALIDATION:  # A renaming must find only its own gap.
            self.phase = phase
            self._listener.show[phase]()

    def _rename(self, phase: int) -> None:
        self.phase = phase
        self._listener.rename(phase)
