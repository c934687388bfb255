"""`--find-nan`: tracking each step's operations, and stopping at the first NaN or Inf."""

import os
from typing import Any

from stepscope.core import StepscopeError, get_logger
from stepscope.core.plugin import rank
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._schema import boundaries as kinds
from stepscope.runs._schema.boundaries import Boundary
from stepscope.runs._schema.notes import NanFound, NanSearchStarted
from stepscope.runs._schema.variables import FIND_NAN_VARIABLE

_STARTS = (
    kinds.OPTIMIZER_CREATED,
    kinds.BEGIN_MANUAL_STEP,
)  # The last before a first forward pass.
_ENDS = (*kinds.STEP_ENDS, kinds.END_BACKWARD)  # A gradient hook may make the update.
_UPDATES = (kinds.BEGIN_UPDATE, kinds.BEGIN_INNER_UPDATE)


class NanSearchProbe(Probe):
    """Checks the loss before each backward pass, and the gradients before each update."""

    name, description = "nan search", "for the origin of a NaN"

    _search: Any = None

    def start(self) -> None:
        if first := os.environ.get(FIND_NAN_VARIABLE):
            self._first_step = int(first)
            self.listen([*_STARTS, *_ENDS])

    def before(self, kind: int, subject: object) -> None:
        search, is_scaled = self._search, self.training.uses_scaler
        if kind in _STARTS:
            self._start_if_due()
        elif search and kind == kinds.BEGIN_BACKWARD:
            self._exit_if_found(search.before_backward(subject, scaled=is_scaled))
        elif search and kind in _UPDATES and self.training.progress().intervals.span is None:
            # A fused optimizer is called even when the scaler overflowed, and skips the update.
            may_skip = is_scaled and hasattr(subject, "found_inf")
            self._exit_if_found(None if may_skip else search.before_update(subject))

    def after(self, boundary: Boundary, subject: object) -> None:
        kind, _, time, _ = boundary
        if kind in _ENDS and self.training.progress().last_step[1] == time:
            if self._search:
                self._search.next_step()
            self._start_if_due()

    def finish(self) -> None:
        if search := self._search:
            self._search = None
            search.stop()

    def _start_if_due(self) -> None:
        step = self.training.progress().step
        if self._search is None and self.training.uses_torch and step >= self._first_step:
            from stepscope.tracker.plugin import NanSearch

            self._search = NanSearch()
            self._search.start()
            self.training.note(NanSearchStarted(step))
            self.listen([kinds.BEGIN_BACKWARD, *_UPDATES])

    def _exit_if_found(self, origin: Any) -> None:
        if origin is None:
            return
        picture = None
        self.finish()
        try:
            path = os.path.join(self.training.journal.directory, f"nan-rank{rank()}.svg")
            picture = os.path.basename(origin.draw(path))
        except StepscopeError as error:  # With no Graphviz, there is still the text.
            get_logger("runs").warning("%s", error)
        self.training.note(
            NanFound(
                step=self.training.progress().step,
                op=origin.op,
                module=origin.module,
                location=origin.location,
                phase=origin.phase,
                options=origin.options,
                story=str(origin),
                picture=picture,
            )
        )
        raise SystemExit(1)
