"""Reading what faulthandler wrote: a stack at a fatal signal, or all of them on request."""

import re
import signal
from pathlib import Path

from stepscope.core import Process
from stepscope.runs._analysis.model import Stack
from stepscope.runs._capture.sampling.stacks import summarize_calls
from stepscope.runs._load.notes import notes_of
from stepscope.runs._load.tables import stack_from
from stepscope.runs._schema.notes import SamplerStarted

_CALLS = r"[^\n]*\(most recent call first\):\n((?:  [^\n]*\n)*)"
_CALL = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_SIGNALS = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Floating": signal.SIGFPE,
    "Illegal instruction": signal.SIGILL,
    "Bus error": 7,
}


def _text(process: Process) -> str:
    path = process.path("stacks")
    return Path(path).read_text("ascii", "replace") if path else ""


def _stack(process: Process, calls: str) -> Stack:
    # faulthandler writes what is not ASCII as Python's escapes.
    found = _CALL.findall(re.sub(r"\\(?:x|u|U0)([0-9a-f]{2,7})", _unescape, calls))
    return stack_from(process, *summarize_calls((p, int(line), name) for p, line, name in found))


def _unescape(match: re.Match[str]) -> str:
    digits = {"x": 2, "u": 4, "U": 7}[match[0][1]]
    return chr(int(match[1][:digits], 16)) + match[1][digits:]


def fatal_signal(process: Process, rank: Process) -> tuple[int, Stack] | None:
    """Paths are shortened as those of `rank` are."""
    text = _text(process)
    for words, number in _SIGNALS.items():
        if (at := text.find(f"Fatal Python error: {words}")) >= 0:
            calls = re.search(_CALLS, text[at:])
            return int(number), _stack(rank, calls[1] if calls else "")
    return None


def requested_stack(process: Process) -> Stack | None:
    """The training thread's stack in the latest dump that the supervisor asked for."""
    for note in notes_of(process, SamplerStarted)[-1:]:
        if dumps := re.findall(rf"hread 0x0*{note.watching:x}\b{_CALLS}", _text(process)):
            return _stack(process, dumps[-1])
    return None
