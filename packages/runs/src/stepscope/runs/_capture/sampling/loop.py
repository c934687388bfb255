"""Whether the training thread is still inside its loop.

A minute of silence in the loop is a hang. After it, or between two epochs, it is usually work.
"""

import dis
import functools
import itertools
import sys
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import NamedTuple

from stepscope.runs._capture.sampling.stacks import Calls, is_hook_machinery

Position = tuple[CodeType, int]  # and the offset of an instruction in it


def positions_of(frame: FrameType | None) -> list[Position]:
    positions = []
    while frame is not None:
        if not is_hook_machinery(frame.f_code.co_filename):
            positions.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return positions


@functools.lru_cache(maxsize=256)
def _lines_of_loop_around(code: CodeType, offset: int) -> range | None:
    instructions = list(dis.get_instructions(code))
    if sys.version_info >= (3, 12):  # Exception handlers come last, and jump back without looping.
        instructions = list(
            itertools.takewhile(lambda i: i.opname != "PUSH_EXC_INFO", instructions)
        )
    jumps = [(i.argval, i.offset) for i in instructions if "BACKWARD" in i.opname]
    # Each branch of a loop's body may have its own jump back to the top.
    top = max((target for target, source in jumps if target <= offset <= source), default=None)
    if top is None:
        return None
    bottom = max(source for target, source in jumps if target == top)
    lines = [
        i.positions.lineno
        for i in instructions
        if top <= i.offset <= bottom and i.positions and i.positions.lineno
    ]
    return range(min(lines), max(lines) + 1)


def _is_within(calls: Calls, code: CodeType, lines: range) -> bool:
    here = code.co_filename, code.co_name
    return any((path, name) == here and line in lines for path, line, name in calls)


class Loop(NamedTuple):
    """The stacks of one step's update, and of its backward pass if it had one."""

    update: Sequence[Position] = ()
    backward: Calls = ()

    def was_left_by(self, calls: Calls) -> bool:
        """Whether `calls` is outside the innermost loop around both.

        A loop around the update alone is only one over optimizers.
        """
        for code, offset in self.update:
            lines = _lines_of_loop_around(code, offset)
            if lines and (not self.backward or _is_within(self.backward, code, lines)):
                return not _is_within(calls, code, lines)
        return False
