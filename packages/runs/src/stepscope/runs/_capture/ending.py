"""Recording how a process ends: its exception, its exit, or the stack at a fatal signal."""

import faulthandler
import os
import re
import signal
import sys
import traceback
from typing import Any

from stepscope.core.plugin import Journal
from stepscope.runs._schema import LAUNCH_VARIABLE, PHASES
from stepscope.runs._stacks import summarize_calls

_QUOTED_CALL = re.compile(r'File "([^"\n]+)", line (\d+), in (\S+)')
_LONGEST_MESSAGE = 4000


def uncaught_exception() -> BaseException | None:
    """The exception that is ending the script. Reading it needs no `sys.excepthook` of ours."""
    error: BaseException | None = getattr(sys, "last_value", None)
    # Prompts, notebooks and pytest set it too, and carry on. They caught it in a frame that has a
    # caller, and one that reached the top has none.
    if error is None or error.__traceback__ is None or hasattr(sys, "ps1"):
        return error if isinstance(error, SyntaxError) else None
    return error if error.__traceback__.tb_frame.f_back is None else None


def _children(error: Any) -> dict[int, int]:
    """Exit codes by pid, from the exceptions of torchrun and of torch.multiprocessing.spawn."""
    if type(error).__name__ == "ChildFailedError":
        return {failure.pid: failure.exitcode for failure in error.failures.values()}
    if type(error).__name__ in ("ProcessExitedException", "ProcessRaisedException"):
        return {error.error_pid: getattr(error, "exit_code", 1)}
    return {}


def _mark(error: BaseException) -> tuple[int, str]:
    """Something to know it by. Keeping the exception itself would pin its frames' tensors."""
    return id(error), type(error).__name__


class Ending:
    def __init__(self, journal: Journal) -> None:
        self.dumps_on_request = False
        self._journal, self._wrote_exception = journal, False
        self._raised = (0, ""), 0

    def saw(self, error: BaseException, phase: int) -> None:
        """`error` is leaving `phase`, which will be over by the time that it ends the script."""
        if _mark(error) != self._raised[0] and not isinstance(error, SystemExit):
            self._raised = _mark(error), phase

    def catch_fatal_signals(self) -> None:
        """Have faulthandler write stacks to the recording, where the script is not using it."""
        if LAUNCH_VARIABLE not in os.environ or self._journal.closed or sys.platform != "linux":
            return
        try:
            file = self._journal.open("stacks")
        except OSError:
            return
        if not faulthandler.is_enabled():
            faulthandler.enable(file, all_threads=False)
        if signal.getsignal(signal.SIGURG) == signal.SIG_DFL:  # Which ignores it: it cannot kill.
            faulthandler.register(signal.SIGURG, file)
            self.dumps_on_request = True

    def write_exception(self, error: BaseException, step: int, phase: int) -> None:
        if self._wrote_exception:
            return
        self._wrote_exception = True
        message = "".join(traceback.format_exception_only(error)).strip()
        calls = [
            (frame.f_code.co_filename, line, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            calls.append((error.filename, error.lineno, "<module>"))
        # An exception from a DataLoader's worker or a spawned rank quotes its own traceback.
        quoted = _QUOTED_CALL.findall(message)
        calls += [(path, int(line), name) for path, line, name in quoted if name != "_worker_loop"]
        frames, flags = summarize_calls(reversed(calls))
        raised, raised_in = self._raised
        self._journal.note(
            "exception",
            type=type(error).__name__,
            message=message[-_LONGEST_MESSAGE:],
            frames=frames,
            flags=flags,
            step=step,
            phase=PHASES[raised_in if raised == _mark(error) else phase],
            children=_children(error),
        )

    def write(self, error: BaseException | None, step: int, phase: int) -> None:
        # torch.multiprocessing.spawn, for one, turns an exception into an exit.
        if isinstance(error, SystemExit) and error.code:
            error = error.__context__
        if error is not None and not isinstance(error, SystemExit):
            self.write_exception(error, step, phase)
        self._journal.note("exit", phase=PHASES[phase])
