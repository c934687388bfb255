"""Finding the training loop in the script, so that the sampler can tell when it has been left."""

import sys

from stepscope.runs._capture.probes.pacing import Pacing
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._capture.sampling.loop import Loop, positions_of
from stepscope.runs._capture.sampling.stacks import Calls, calls_of
from stepscope.runs._schema.boundaries import BEGIN_BACKWARD, STEP_ENDS, Boundary


class LoopProbe(Probe):
    """Now and then, takes the stack of a backward pass and that of the step's end after it."""

    name, description = "loop", "where the training loop is"

    def start(self) -> None:
        self._pacing = Pacing()
        self._backward: Calls = ()
        self.listen([BEGIN_BACKWARD, *STEP_ENDS])

    def after(self, boundary: Boundary, subject: object) -> None:
        kind, _, now, _ = boundary
        self.listen([kind], since=self._pacing.next_look(now))
        if kind == BEGIN_BACKWARD:
            self._backward = calls_of(sys._getframe())
            self.listen(STEP_ENDS)
        else:
            self.training.loop = Loop(positions_of(sys._getframe()), self._backward)
            if self._backward:
                self.stop_listening(STEP_ENDS)
