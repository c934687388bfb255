"""Giving a phase to the time between two boundaries.

Fetches, backward passes and checkpoints are spans, whose phase is known. A gap between them is
`forward` if it built the autograd graph, else `optimizer` inside an update, and else `other`. That
is known only when the gap ends. Until then it is shown as what it was in the step before.
"""

from stepscope.runs._schema.phases import DATA, FORWARD, OPTIMIZER, OTHER, STARTUP, VALIDATION

_MOST_GUESSES = 1024

PhaseChange = tuple[int | None, int]
"""When a phase began, and which. With no time, it corrects the phase that began last."""


class Intervals:
    """The interval that is open, and the totals that it will be added to when it closes."""

    def __init__(self, since: int, spent: list[int] | None) -> None:
        self.phase, self.since = STARTUP, since
        self.spent = spent
        """Nanoseconds by phase. It is None during start-up, which is not counted."""
        self.changes: list[PhaseChange] = []
        self.is_updating = False
        self.position = 0
        """Stands for a place in the loop: the last optimizer to update, and the spans since."""
        self._graph = 0
        self._last_span = OTHER
        self._guesses: dict[int, int] = {}

    def open_span(self, phase: int) -> None:
        self.phase = phase
        self.changes.append((self.since, phase))

    def close_span(self, time: int, phase: int) -> None:
        if self.spent is not None:
            self.spent[phase] += time - self.since
        self.since = time

    def open_gap(self, last_span: int, shown: int | None = None) -> None:
        """Show the gap as `shown`, or else as a guess."""
        self._last_span = last_span
        self.position = position = (self.position * 11 + last_span + 1) & 0xFFFFFF
        if shown is None:
            shown = self._guesses.get(position)
            if shown is None:
                shown = OPTIMIZER if self.is_updating else FORWARD if last_span == DATA else OTHER
        elif shown == self.phase:
            return
        self.phase = shown
        self.changes.append((self.since, shown))

    def close_gap(self, time: int, graph: int, before_backward: bool = False) -> None:
        if self.spent is None:
            self._graph = graph
        else:
            # After a backward pass, `total += loss` grows the graph too, and is no forward pass.
            if (before_backward or self._last_span == DATA) and graph != self._graph:
                phase, self._graph = FORWARD, graph
            else:
                phase = OPTIMIZER if self.is_updating else OTHER
            self.spent[phase] += time - self.since
            if phase != self.phase and self.phase != VALIDATION:
                if len(self._guesses) >= _MOST_GUESSES:
                    self._guesses.clear()
                self._guesses[self.position] = phase
                self.correct(phase)
        self.since = time

    def correct(self, phase: int) -> None:
        """Change what the open interval is shown as."""
        self.phase = phase
        if self.changes:
            self.changes[-1] = self.changes[-1][0], phase
        else:
            self.changes.append((None, phase))
