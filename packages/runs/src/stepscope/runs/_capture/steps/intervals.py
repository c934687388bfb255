"""Giving a phase to the time between two boundaries.

Fetches, backward passes and checkpoints are spans, whose phase is known. A gap between them is
`forward` if it built the autograd graph, else `optimizer` inside an update, and else `other`. That
is known only when the gap ends. Until then it is taken for what it was in the step before.
"""

from stepscope.runs._schema.phases import DATA, FORWARD, OTHER, STARTUP

_MOST_REMEMBERED = 256  # intervals of one step, and steps that follow different optimizers

Interval = tuple[int, int]  # its start and its phase
PhaseChange = tuple[int | None, int]
"""When a phase began, and which. With no time, it corrects the phase that began last."""


class Intervals:
    """The interval that is open, and those that have closed since they were last taken."""

    def __init__(self, since: int, spent: list[int]) -> None:
        self.since = since
        self.spent = spent
        """The nanoseconds by phase that an interval is added to when it closes."""
        self.span: int | None = None
        """The phase of the open interval, if that is a span."""
        self.idle = OTHER
        """The phase of a gap that builds no graph: `OPTIMIZER` inside an update."""
        self.graph = 0
        self._last_span = OTHER
        self._log: list[Interval] = []
        self._shown_as: int | None = STARTUP
        self._announced: int | None = None  # What the open interval was taken as.
        self._taken = self._step_start = 0  # Positions in the log.
        self._last_updater = 0
        self._steps_after: dict[int, list[Interval]] = {}

    @property
    def phase(self) -> int:
        """That of the open interval, which for a gap is a guess."""
        if self._shown_as is not None:
            return self._shown_as
        if self.span is not None:
            return self.span
        before = [phase for _, phase in self._steps_after.get(self._last_updater, ())]
        so_far = [phase for _, phase in self._log[self._step_start :]]
        position = len(so_far)
        is_alike = position < len(before) and before[:position][-1:] == so_far[-1:]
        if is_alike and before[position] in (FORWARD, self.idle):
            return before[position]
        return FORWARD if self._last_span == DATA and self.idle == OTHER else self.idle

    def close_span(self, time: int, phase: int) -> None:
        since = self.since
        self.spent[phase] += time - since
        self.since, self.span, self._last_span = time, None, phase
        if self._shown_as is None:
            self._log.append((since, phase))

    def close_gap(self, time: int, graph: int, before_backward: bool = False) -> None:
        # After a backward pass, `total += loss` grows the graph too, and is no forward pass.
        if (before_backward or self._last_span == DATA) and graph != self.graph:
            phase, self.graph = FORWARD, graph
        else:
            phase = self.idle
        since = self.since
        self.spent[phase] += time - since
        self.since, self._last_span = time, OTHER
        if self._shown_as is None:
            self._log.append((since, phase))

    def show_as(self, phase: int | None) -> None:
        """Show the open interval and all that follow as one of this phase, or with None, as they
        are. Their time is counted as ever.
        """
        if phase != self._shown_as:
            self._shown_as = phase
            if phase is not None:
                self._log.append((self.since, phase))

    def end_step(self, updater: int) -> None:
        """Remember this step's intervals, as a guess for the next after the same optimizer."""
        self._steps_after[self._last_updater] = self._log[self._step_start :]
        self._last_updater, self._step_start = updater, len(self._log)

    def take_changes(self) -> list[PhaseChange]:
        """The phases that have begun since the last call, that of the open interval included."""
        changes: list[PhaseChange] = [*self._log[self._taken :]]
        if changes and self._announced is not None:
            phase = changes[0][1]
            changes[:1] = [] if phase == self._announced else [(None, phase)]
            self._announced = None
        if self._announced is None and self._shown_as is None:
            self._announced = self.phase
            changes.append((self.since, self._announced))
        if max(len(self._log) - self._step_start, len(self._steps_after)) > _MOST_REMEMBERED:
            self._steps_after.clear()
            self._step_start = len(self._log)
        del self._log[: self._step_start]
        self._taken, self._step_start = len(self._log), 0
        return changes
