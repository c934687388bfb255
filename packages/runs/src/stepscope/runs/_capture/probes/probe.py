"""What every probe has in common."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

from stepscope.runs._capture.step_recorder import NEVER
from stepscope.runs._capture.steps.segmenter import Step
from stepscope.runs._capture.training import Training
from stepscope.runs._schema.boundaries import Boundary


class Probe:
    """One measurement, which owns its tables. Every method is optional, and runs under its guard.

    `name` and `description` are those of that guard. A boundary that a probe listens to costs tens
    of microseconds, so most listen only now and then.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    runs_in_workers: ClassVar[bool] = False
    """Whether a loader's workers have it too. They have no boundaries."""

    def __init__(self, training: Training, schedule: Callable[["Probe", int, int], None]) -> None:
        self.training, self._schedule = training, schedule

    def listen(self, kinds: Iterable[int], *, since: int = 0) -> None:
        """Have `before` and `after` called for boundaries of these kinds, from the time `since`."""
        for kind in kinds:
            self._schedule(self, kind, since)

    def stop_listening(self, kinds: Iterable[int]) -> None:
        self.listen(kinds, since=NEVER)

    def start(self) -> None:
        """The session has woken."""

    def before(self, kind: int, subject: object) -> None:
        """A boundary is about to be recorded. This runs on the training thread."""

    def after(self, boundary: Boundary, subject: object) -> None:
        """A boundary has been recorded. This runs on the training thread."""

    def on_progress(self, steps: Sequence[Step], training_passes: Sequence[int]) -> None:
        """The segmenter has found these, some time after they happened and on any thread."""

    def tick(self, now: int) -> None:
        """This runs on the sampler's thread, about ten times a second."""

    def finish(self) -> None:
        """The session is ending."""
