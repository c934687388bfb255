"""Recording how a process ends: its exception, and its exit."""

import re
import sys
import traceback

from stepscope.runs._capture.adapters.torch.errors import exit_codes_of_children, unused_parameters
from stepscope.runs._capture.sampling.stacks import (
    Calls,
    calls_of,
    is_worker_entry,
    summarize_calls,
)
from stepscope.runs._capture.training import Training
from stepscope.runs._schema.notes import Exited, Raised, ThreadDied
from stepscope.runs._schema.phases import PHASES
from stepscope.runs._schema.stacks import Frame

_QUOTED_CALL = re.compile(r'File "([^"\n]+)", line (\d+), in (\S+)')
_LONGEST_MESSAGE = 4000
_MOST_THREAD_DEATHS = 16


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


def _describe(error: BaseException) -> tuple[str, list[Frame], int]:
    """Its message, its frames and their flags."""
    message = "".join(traceback.format_exception_only(error)).strip()
    calls = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        calls.append((error.filename, error.lineno, "<module>"))
    # An exception from a DataLoader's worker or a spawned rank quotes its own traceback.
    quoted = _QUOTED_CALL.findall(message)
    calls += [(path, int(line), name) for path, line, name in quoted if not is_worker_entry(name)]
    return message[-_LONGEST_MESSAGE:], *summarize_calls(reversed(calls))


class Ending:
    """Writes the notes on how the process ended, with the phase that its exception came from."""

    def __init__(self, training: Training) -> None:
        self._training, self._wrote_exception = training, False
        self._last_error, self._last_error_phase = (0, ""), 0
        self._exit: tuple[int, Calls] = 0, ()
        self._thread_deaths = 0

    def saw(self, error: BaseException) -> None:
        """`error` is leaving a span, which will be over by the time that it ends the script."""
        if _identity_of(error) != self._last_error and not isinstance(error, SystemExit):
            phase = self._training.progress().intervals.phase
            self._last_error, self._last_error_phase = _identity_of(error), phase

    def saw_exit(self) -> None:
        """`sys.exit` is being called. The script may yet catch that, and go on."""
        self._exit = self._training.progress().intervals.since, calls_of(sys._getframe())

    def write_thread_death(self, name: str, error: BaseException) -> None:
        self._thread_deaths += 1
        if self._thread_deaths <= _MOST_THREAD_DEATHS:
            message, frames, _ = _describe(error)
            self._training.note(ThreadDied(name, message, frames))

    def write_exception(self, error: BaseException) -> None:
        if self._wrote_exception:
            return
        self._wrote_exception = True
        message, frames, flags = _describe(error)
        progress = self._training.progress()
        left_a_span = _identity_of(error) == self._last_error
        self._training.note(
            Raised(
                type=type(error).__name__,
                message=message,
                frames=frames,
                flags=flags,
                step=progress.step,
                phase=PHASES[self._last_error_phase if left_a_span else progress.intervals.phase],
                children=exit_codes_of_children(error),
                unused_parameters=unused_parameters(error),
            )
        )

    def write(self, error: BaseException | None) -> None:
        # torch.multiprocessing.spawn, for one, turns an exception into an exit.
        if isinstance(error, SystemExit) and error.code:
            error = error.__context__
        if error is not None and not isinstance(error, SystemExit):
            self.write_exception(error)
        intervals, (since, calls) = self._training.progress().intervals, self._exit
        # A checkpoint on the way out is still part of that exit, and another step is not.
        is_latest = since >= self._training.progress().last_step[1]
        frames = summarize_calls(calls if is_latest else ())[0]
        self._training.note(Exited(PHASES[intervals.phase], frames))
