"""Recording how a process ends: its exception, and its exit."""

import re
import sys
import traceback

from stepscope.runs._capture.adapters.torch.errors import exit_codes_of_children
from stepscope.runs._capture.sampling.stacks import is_worker_entry, summarize_calls
from stepscope.runs._capture.training import Training
from stepscope.runs._schema.notes import Exited, Raised
from stepscope.runs._schema.phases import PHASES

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


def _identity_of(error: BaseException) -> tuple[int, str]:
    """Keeping the exception itself would keep its frames' tensors alive."""
    return id(error), type(error).__name__


class Ending:
    """Writes the notes on how the process ended, with the phase that its exception came from."""

    def __init__(self, training: Training) -> None:
        self._training, self._wrote_exception = training, False
        self._last_error, self._last_error_phase = (0, ""), 0

    def saw(self, error: BaseException) -> None:
        """`error` is leaving a span, which will be over by the time that it ends the script."""
        if _identity_of(error) != self._last_error and not isinstance(error, SystemExit):
            phase = self._training.progress().intervals.phase
            self._last_error, self._last_error_phase = _identity_of(error), phase

    def write_exception(self, error: BaseException) -> None:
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
        calls += [
            (path, int(line), name) for path, line, name in quoted if not is_worker_entry(name)
        ]
        frames, flags = summarize_calls(reversed(calls))
        progress = self._training.progress()
        left_a_span = _identity_of(error) == self._last_error
        self._training.note(
            Raised(
                type=type(error).__name__,
                message=message[-_LONGEST_MESSAGE:],
                frames=frames,
                flags=flags,
                step=progress.step,
                phase=PHASES[self._last_error_phase if left_a_span else progress.intervals.phase],
                children=exit_codes_of_children(error),
            )
        )

    def write(self, error: BaseException | None) -> None:
        # torch.multiprocessing.spawn, for one, turns an exception into an exit.
        if isinstance(error, SystemExit) and error.code:
            error = error.__context__
        if error is not None and not isinstance(error, SystemExit):
            self.write_exception(error)
        self._training.note(Exited(PHASES[self._training.progress().intervals.phase]))
