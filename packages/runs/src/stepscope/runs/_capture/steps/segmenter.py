"""The rules that cut one thread's boundaries into steps.

This runs for every boundary, in batches, so it avoids needless calls. A boundary can go missing
when a signal handler raises, so no rule may depend on a beginning having its end.
"""

import collections
from collections.abc import Callable, Iterable
from operator import add

from stepscope.runs._capture.steps.intervals import Intervals
from stepscope.runs._capture.steps.optimizers import OptimizerPairing
from stepscope.runs._capture.steps.validation import Pass, classify
from stepscope.runs._schema import boundaries as kinds
from stepscope.runs._schema.boundaries import Boundary
from stepscope.runs._schema.phases import (
    BACKWARD,
    CHECKPOINT,
    DATA,
    OPTIMIZER,
    OTHER,
    PHASES,
    STARTUP,
    VALIDATION,
)
from stepscope.runs._schema.tables import NEW_EPOCH, NEW_OPTIMIZER

_MOST_UNDECIDED = 64
_NOTHING_SPENT = [0] * len(PHASES)

Step = tuple[int, int, list[int], int, int]
"""Its number, its end, nanoseconds by phase, nanoseconds spent waiting for a core, and flags."""


class Segmenter:
    """Turns boundaries into steps and phases. Its results depend on the boundaries alone.

    To start in the middle of a run, give the number and the end of a step, and the keys of the
    optimizers that updated before it.
    """

    def __init__(self, since: int, completed: int = 0, optimizers: Iterable[int] = ()) -> None:
        self.completed = completed
        self.has_started = completed > 0
        self.steps: collections.deque[Step] = collections.deque()
        """Results for the caller to take. A step replaces an earlier one of the same number."""
        self.training_passes: list[int] = []
        """Results for the caller to take: the keys of iterators that were found to feed steps."""
        self.last_step: Step = completed, since, _NOTHING_SPENT, 0, 0
        self._spent = _NOTHING_SPENT.copy()
        self._queued = self._flags = 0
        self.intervals = Intervals(since, _NOTHING_SPENT.copy())  # Start-up is not counted.
        self._optimizers = OptimizerPairing(optimizers)
        self._passes: dict[int, Pass] = {}
        self._undecided: list[Pass] = []
        self._counting: Pass | None = None  # The undecided pass that the time is going to.
        self._last_pass: Pass | None = None
        self._evaluation: Pass | None = None
        self._has_batch = self._is_manual = False
        self._updated_in_backward = 0
        if self.has_started:
            self._count_towards(None)
            self._show_phases()

    @property
    def step(self) -> int:
        """The number of the step in progress."""
        return self.completed + 1

    @property
    def is_evaluating(self) -> bool:
        """Whether a model is in eval mode, with no loader to show its progress."""
        return self._evaluation is not None and self._counting is self._evaluation

    def feed(self, boundaries: Iterable[Boundary]) -> None:
        for kind, key, time, graph in boundaries:
            _RULES[kind](self, key, time, graph)

    def finish(self, time: int, graph: int) -> list[int]:
        """Nanoseconds by phase since the last step."""
        if self.intervals.span is None:
            self.intervals.close_gap(time, graph)
        self._last_pass = None
        self._decide()
        return self._spent

    def _begin_fetch(self, key: int, time: int, graph: int) -> None:
        """Without a key, it is a new iterator that is waited for."""
        intervals, current = self.intervals, self._passes.get(key)
        intervals.close_gap(time, graph)
        intervals.span = DATA
        if current is not None and current.is_training:
            self._last_pass = current
            if self._counting is not None:
                self._count_towards(None)
                self._show_phases()
            return
        if not self.has_started and self._counting is None:
            intervals.graph = graph  # Building the model is no forward pass.
        current = self._last_pass = current or Pass(key)
        self._count_towards(current)
        if key:
            self._passes[key] = current
            current.count_fetch()
        self._show_phases()

    def _end_fetch(self, key: int, time: int, graph: int) -> None:
        """With a key, it is a new iterator that has arrived."""
        current = self._last_pass
        if self.intervals.span == DATA and current is not None:
            self.intervals.close_span(time, DATA)
            if key:
                current.key, self._passes[key] = key, current
            elif current.is_training:
                self._has_batch = True

    def _end_of_data(self, key: int, time: int, graph: int) -> None:
        current = self._last_pass
        if self.intervals.span == DATA and current is not None:
            self.intervals.close_span(time, DATA)
            current.is_exhausted = True
            # A prefetching wrapper finds the end before the model has had the last batch.
            self._count_towards(None if current.is_training else self._evaluation)
            self._show_phases()

    def _begin_backward(self, key: int, time: int, graph: int) -> None:
        if self._undecided or not self.has_started:
            self._begin_training(time, graph, True)
        else:
            self.intervals.close_gap(time, graph, True)
        self._has_batch, self.intervals.span = False, BACKWARD

    def _end_backward(self, key: int, time: int, graph: int) -> None:
        if self.intervals.span == BACKWARD:
            self.intervals.close_span(time, BACKWARD)
            if self._updated_in_backward:
                key, self._updated_in_backward = self._updated_in_backward, 0
                self._end_update(key, time, graph)

    def _begin_checkpoint(self, key: int, time: int, graph: int) -> None:
        self.intervals.close_gap(time, graph)
        self.intervals.span = CHECKPOINT
        self.intervals.show_as(None)

    def _end_checkpoint(self, key: int, time: int, graph: int) -> None:
        if self.intervals.span == CHECKPOINT:
            self.intervals.close_span(time, CHECKPOINT)
            self._show_phases()

    def _begin_update(self, key: int, time: int, graph: int) -> None:
        intervals = self.intervals
        if intervals.span is None:
            if self._undecided or not self.has_started:
                self._begin_training(time, graph)
            else:
                intervals.close_gap(time, graph)
            if intervals.idle == OPTIMIZER:  # The last update raised, at a time that is not known.
                self._spent[OTHER] += self._spent[OPTIMIZER]
                self._spent[OPTIMIZER] = 0
            self._has_batch, intervals.idle = False, OPTIMIZER
        elif (
            intervals.span == BACKWARD
        ):  # In a gradient hook. The step ends with the backward pass.
            self._updated_in_backward = self._updated_in_backward or key

    def _end_update(self, key: int, time: int, graph: int) -> None:
        """Without a key, the update raised, and completes no step."""
        intervals = self.intervals
        if intervals.span is not None or not self.has_started:
            return
        intervals.close_gap(time, graph)
        intervals.idle = OTHER
        if key and not self._is_manual:
            if key not in self._optimizers.known:
                self._flags |= NEW_OPTIMIZER
            has_own_batch = self.completed > 1 and self._spent[DATA] > 0
            self._complete(time, self._optimizers.joins_last_step(key, has_own_batch))
            intervals.end_step(key)

    def _begin_manual_step(self, key: int, time: int, graph: int) -> None:
        self._is_manual = True
        if not self.has_started:
            self._begin_training(time, graph)

    def _end_manual_step(self, key: int, time: int, graph: int) -> None:
        if self._is_manual:
            self._begin_training(time, graph)
            self._complete(time, False)
            self.intervals.end_step(0)

    def _eval_mode(self, key: int, time: int, graph: int) -> None:
        """What follows is validation if a model leaves eval mode before the next backward pass."""
        if self._evaluation is None and self.has_started and self._is_between_spans:
            self.intervals.close_gap(time, graph)
            evaluation = Pass()
            self._count_towards(evaluation)
            self._evaluation = evaluation

    def _train_mode(self, key: int, time: int, graph: int) -> None:
        if self._evaluation is not None and self._is_between_spans:
            if self.is_evaluating:
                self.intervals.show_as(VALIDATION)
                self.intervals.close_span(time, OTHER)
                self._count_towards(None)
                self._show_phases()
            self._evaluation.is_validation = True
            self._evaluation = None

    def _released(self, key: int, time: int, graph: int) -> None:
        self._optimizers.known.discard(key)
        if released := self._passes.pop(key, None):
            released.is_released = True

    def _new_thread(self, key: int, time: int, graph: int) -> None:
        self.intervals.span, self.intervals.idle = None, OTHER

    def _waited_for_core(self, key: int, time: int, nanoseconds: int) -> None:
        self._queued += nanoseconds

    def _ignore(self, key: int, time: int, graph: int) -> None:
        """Only probes have a use for this kind."""

    @property
    def _is_between_spans(self) -> bool:
        return self.intervals.span is None and self.intervals.idle == OTHER

    def _begin_training(self, time: int, graph: int, before_backward: bool = False) -> None:
        """Close the gap before a sign of training, which settles the passes that came before."""
        if self._counting is not None:  # The gap is the step's, whatever that pass proves to be.
            self.intervals.spent = self._spent
        self.intervals.close_gap(time, graph, before_backward)
        if self._undecided or not self.has_started:
            self.has_started = True
            self._decide()
            self._show_phases()

    def _show_phases(self) -> None:
        """Start-up is shown as one phase, and so is a pass that looks like validation."""
        counting = self._counting
        if counting is None:
            self.intervals.show_as(None if self.has_started else STARTUP)
        else:
            is_validation = counting is self._last_pass and counting.works_between_fetches
            self.intervals.show_as(VALIDATION if is_validation else None)

    def _count_towards(self, current: Pass | None) -> None:
        """Send the time from here on to a pass that is yet to be classified, or to the step."""
        if current is not None and current not in self._undecided:
            if len(self._undecided) >= _MOST_UNDECIDED:
                self._decide()
            self._undecided.append(current)
        own = self._spent if self.has_started else _NOTHING_SPENT.copy()
        self._counting, self.intervals.spent = current, current.spent if current else own

    def _decide(self) -> None:
        """Classify the undecided passes, and give their time to the step."""
        undecided, self._undecided, self._evaluation = self._undecided, [], None
        self._count_towards(None)
        classify(undecided, self._last_pass, has_batch=self._has_batch)
        for each in undecided:
            for phase, spent in enumerate(each.spent):
                self._spent[VALIDATION if each.is_validation and phase <= OTHER else phase] += spent
            if each.is_training:
                self._flags |= NEW_EPOCH
                self.training_passes.append(each.key)
            each.restart()

    def _complete(self, time: int, joins_last_step: bool) -> None:
        spent, queued, flags = self._spent.copy(), self._queued, self._flags
        self._spent[:], self._queued, self._flags = _NOTHING_SPENT, 0, 0
        if joins_last_step:
            _, _, earlier, earlier_queued, earlier_flags = self.last_step
            spent = [*map(add, earlier, spent)]
            queued, flags = queued + earlier_queued, flags | earlier_flags
            if self.steps:
                self.steps.pop()
        else:
            self.completed += 1
        self.last_step = step = self.completed, time, spent, queued, flags
        self.steps.append(step)


_RULES: dict[int, Callable[[Segmenter, int, int, int], None]] = {
    kinds.BEGIN_FETCH: Segmenter._begin_fetch,
    kinds.END_FETCH: Segmenter._end_fetch,
    kinds.END_OF_DATA: Segmenter._end_of_data,
    kinds.BEGIN_NEW_ITERATOR: Segmenter._begin_fetch,
    kinds.END_NEW_ITERATOR: Segmenter._end_fetch,
    kinds.BEGIN_BACKWARD: Segmenter._begin_backward,
    kinds.END_BACKWARD: Segmenter._end_backward,
    kinds.BEGIN_CHECKPOINT: Segmenter._begin_checkpoint,
    kinds.END_CHECKPOINT: Segmenter._end_checkpoint,
    kinds.BEGIN_UPDATE: Segmenter._begin_update,
    kinds.END_UPDATE: Segmenter._end_update,
    kinds.BEGIN_SCALED_UPDATE: Segmenter._begin_update,
    kinds.BEGIN_INNER_UPDATE: Segmenter._ignore,
    kinds.BEGIN_MANUAL_STEP: Segmenter._begin_manual_step,
    kinds.END_MANUAL_STEP: Segmenter._end_manual_step,
    kinds.EVAL_MODE: Segmenter._eval_mode,
    kinds.TRAIN_MODE: Segmenter._train_mode,
    kinds.OPTIMIZER_CREATED: Segmenter._ignore,
    kinds.RELEASED: Segmenter._released,
    kinds.NEW_THREAD: Segmenter._new_thread,
    kinds.WAITED_FOR_CORE: Segmenter._waited_for_core,
}
