"""How long the training thread was ready to run but given no core: what a busy machine costs it."""

import os
import time

from stepscope.core.plugin import is_from_signal_handler
from stepscope.runs._capture import boundaries
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._schema.boundaries import STEP_ENDS, WAITED_FOR_CORE

_PATH = "/proc/thread-self/schedstat"
# Shorter steps share a reading. Ranks are compared step by step, so they read more often.
_PAUSE_NS, _DISTRIBUTED_PAUSE_NS = 50_000_000, 5_000_000


def total_wait() -> int:
    """Nanoseconds that the calling thread has waited so far."""
    file = os.open(_PATH, os.O_RDONLY)  # One that stayed open could become the script's own.
    try:
        return int(os.read(file, 64).split()[1])
    finally:
        os.close(file)


class RunQueueProbe(Probe):
    """Adds the wait since its last reading to the step that is ending. Only Linux counts it."""

    name, description = "run queue", "the waits for a core"

    def start(self) -> None:
        if os.path.exists(_PATH):
            self._thread, self._total = boundaries.thread_id(), total_wait()
            self.listen(STEP_ENDS)

    def before(self, kind: int, subject: object) -> None:
        pause = _DISTRIBUTED_PAUSE_NS if self.training.is_distributed else _PAUSE_NS
        self.listen(STEP_ENDS, since=time.monotonic_ns() + pause)
        try:
            thread, total = boundaries.thread_id(), total_wait()
        except OSError as error:  # The script is at its limit of open files, perhaps not for long.
            if is_from_signal_handler(error):
                raise
            return
        if thread == self._thread and total > self._total:
            boundaries.append(WAITED_FOR_CORE, 0, total - self._total)
        self._thread, self._total = thread, total
