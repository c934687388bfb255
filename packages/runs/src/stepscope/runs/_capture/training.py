"""What the hooks, the probes and the sampler of one session know in common."""

from typing import Any, Protocol

from stepscope.core.plugin import Journal
from stepscope.runs._capture.collectives import CollectiveLog
from stepscope.runs._capture.sampling.loop import Loop
from stepscope.runs._capture.step_recorder import StepRecorder
from stepscope.runs._capture.steps.segmenter import Segmenter
from stepscope.runs._schema import notes


class DeviceClock(Protocol):
    """An accelerator, as probes use it. No method waits for it."""

    def is_capturing(self) -> bool:
        """Whether a graph is being captured, which an event or a query would corrupt."""

    def follow_stream(self) -> None:
        """Queue events on the current stream from here on, whichever is current later."""

    def stamp(self) -> Any:
        """Queue an event, which has `query()` and `elapsed_time(later)` in milliseconds."""

    def recycle(self, event: Any) -> None:
        """Give back an event that is no longer needed."""

    def copy_later(self, scalar: Any) -> Any:
        """Queue a copy to the host. It is valid once a later event has happened."""

    def allocated_bytes(self) -> int: ...


class Progress(Protocol):
    """Gives the segmenter, brought up to date or up to the boundary numbered `end`."""

    def __call__(self, end: int | None = None) -> Segmenter: ...


class Training:
    """The training in this process, as far as it is known."""

    def __init__(self, journal: Journal, progress: Progress, buffer: StepRecorder) -> None:
        self.journal, self.progress, self.buffer = journal, progress, buffer
        self.device: DeviceClock | None = None
        self.loop, self.collectives = Loop(), CollectiveLog(journal)
        self.uses_torch = self.uses_scaler = self.is_distributed = self.is_worker = False
        self.dumps_on_request = False
        """Whether SIGURG makes faulthandler write out the stacks."""

    def note(self, note: Any) -> None:
        notes.write(self.journal, note)
