"""Having faulthandler write stacks to the recording: at a fatal signal, and on request."""

import faulthandler
import os
import signal
import sys

from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._schema.variables import LAUNCH_VARIABLE


class FatalSignalProbe(Probe):
    """Uses faulthandler under `stepscope run`, as far as the script is not using it itself."""

    name, description = "fatal signals", "the stack at a fatal signal"

    def start(self) -> None:
        self._file: int | None = None
        if LAUNCH_VARIABLE in os.environ and sys.platform == "linux":
            self._handles_faults = not faulthandler.is_enabled()
            self.training.dumps_on_request = _is_request_signal_free()
            self._write_to(self.training.journal.open("stacks"))

    def tick(self, now: int) -> None:
        if self._file is None:
            return
        self.training.dumps_on_request &= _is_request_signal_free()
        try:
            is_intact = os.path.samestat(os.fstat(self._file), self._status)
        except OSError:
            is_intact = False
        if not is_intact:
            self._reopen(self._file)

    def _reopen(self, number: int) -> None:
        """The script has closed the descriptor, and faulthandler would write to its next owner."""
        import fcntl

        file = self.training.journal.open("stacks")
        if file != number:
            file, opened = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, number), file
            os.close(opened)
        if file != number:  # Else faulthandler, which may be the script's by now, is left alone.
            self._write_to(file)

    def _write_to(self, file: int) -> None:
        self._file, self._status = file, os.fstat(file)
        if self._handles_faults:
            faulthandler.enable(file, all_threads=False)
        if self.training.dumps_on_request:
            faulthandler.register(signal.SIGURG, file)


def _is_request_signal_free() -> bool:
    """By default SIGURG is ignored, so it cannot kill. Python does not list faulthandler's."""
    return signal.getsignal(signal.SIGURG) == signal.SIG_DFL
