"""`--find-nan`: tracking each step's operations, and stopping at the first NaN or Inf."""

import os
from typing import Any

from stepscope.core import StepscopeError, get_logger
from stepscope.core.plugin import Journal, rank


class NanHunt:
    def __init__(self, journal: Journal, first_step: int) -> None:
        self._journal, self._first_step = journal, first_step
        self._search: Any = None

    def prepare(self, step: int) -> None:
        """Start tracking, if `step` is one to search."""
        if self._search is None and step >= self._first_step:
            from stepscope.tracker.plugin import NanSearch

            self._search = NanSearch()
            self._search.start()
            self._journal.note("search", step=step)

    def before_backward(self, step: int, roots: object, *, scaled: bool) -> None:
        if self._search:
            self._stop_if(self._search.before_backward(roots, scaled=scaled), step)

    def before_update(self, step: int, optimizer: Any, *, scaled: bool) -> None:
        # A fused optimizer is called even when the scaler overflowed, and skips the update itself.
        if self._search and not (scaled and hasattr(optimizer, "found_inf")):
            self._stop_if(self._search.before_update(optimizer), step)

    def next_step(self, step: int) -> None:
        if self._search:
            self._search.next_step()
        self.prepare(step)

    def stop(self) -> None:
        if self._search:
            self._search.stop()
            self._search = None

    def _stop_if(self, origin: Any, step: int) -> None:
        if origin is None:
            return
        picture = None
        self.stop()
        try:
            path = os.path.join(self._journal.directory, f"nan-rank{rank()}.svg")
            picture = os.path.basename(origin.draw(path))
        except StepscopeError as error:  # With no Graphviz, the story is still told.
            get_logger("runs").warning("%s", error)
        self._journal.note(
            "nan",
            step=step,
            op=origin.op,
            module=origin.module,
            location=origin.location,
            phase=origin.phase,
            options=origin.options,
            story=str(origin),
            picture=picture,
        )
        raise SystemExit(1)
