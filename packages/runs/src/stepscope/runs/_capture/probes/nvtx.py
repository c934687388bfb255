"""Showing the phases in Nsight, or in any other NVTX tool that is attached."""

import os
from collections.abc import Callable

from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._schema.boundaries import KINDS, Boundary
from stepscope.runs._schema.phases import PHASES


class NvtxProbe(Probe):
    """A range cannot be sent after the fact, so this follows every boundary as it happens."""

    name, description = "nvtx", "the phases for the NVTX tool"

    _show: Callable[[str | None], None] | None = None
    _shown: int | None = None

    def start(self) -> None:
        if "NVTX_INJECTION64_PATH" in os.environ:
            self.listen(KINDS)

    def after(self, boundary: Boundary, subject: object) -> None:
        if self._show is None:
            from stepscope.profiling.plugin import phase_mirror

            self._show = phase_mirror()
        if self._show is None:  # The tool is Stepscope's own recorder.
            self.stop_listening(KINDS)
        elif (phase := self.training.progress().intervals.phase) != self._shown:
            self._shown = phase
            self._show(PHASES[phase])

    def finish(self) -> None:
        if self._show:
            self._show(None)
