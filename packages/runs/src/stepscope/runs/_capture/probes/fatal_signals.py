"""Having faulthandler write stacks to the recording: at a fatal signal, and on request."""

import faulthandler
import os
import signal
import sys

from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._schema.variables import LAUNCH_VARIABLE

_is_enabled_by_us = False


def forget_faulthandler() -> None:
    """It is the script's from here on."""
    global _is_enabled_by_us
    _is_enabled_by_us = False


def _leave_parents_file() -> None:
    if _is_enabled_by_us:
        faulthandler.disable()
        forget_faulthandler()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parents_file)


class FatalSignalProbe(Probe):
    """Uses faulthandler under `stepscope run`, as far as the script is not using it itself."""

    name, description = "fatal signals", "the stack at a fatal signal"
    runs_in_workers = True

    _file: int | None = None

    def start(self) -> None:
        if LAUNCH_VARIABLE in os.environ and sys.platform == "linux":
            if self.training.is_worker:  # A process is known by the header of a file with notes.
                self.training.journal.note("process", worker=True)
            else:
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
        if (
            not is_intact
        ):  # The script has closed it, and faulthandler would write to its successor.
            self._write_to(self.training.journal.open("stacks"))

    def _write_to(self, file: int) -> None:
        global _is_enabled_by_us
        self._file, self._status = file, os.fstat(file)
        if _is_enabled_by_us or not faulthandler.is_enabled():
            faulthandler.enable(file, all_threads=False)
            _is_enabled_by_us = True
        if self.training.dumps_on_request:
            faulthandler.register(signal.SIGURG, file)


def _is_request_signal_free() -> bool:
    """By default SIGURG is ignored, so it cannot kill. Python does not list faulthandler's."""
    return signal.getsignal(signal.SIGURG) == signal.SIG_DFL
