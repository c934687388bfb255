"""Sending an event to whoever listens: the recorder, an NVTX tool and torch.profiler.

The last two are called mirrors.
"""

from collections.abc import Callable

from stepscope.core import plugin
from stepscope.profiling import _nvtx, _torch
from stepscope.profiling._payloads import plain
from stepscope.profiling._settings import ENABLED, TOOL_ATTACHED
from stepscope.profiling._style import Style
from stepscope.profiling._tasks import current_task

Closer = Callable[[], object]


def is_recording() -> bool:
    return ENABLED and plugin.is_recording()


def is_mirroring() -> bool:
    return TOOL_ATTACHED or (ENABLED and _torch.is_profiling())


def record_begin(style: Style, payload: object, task: int) -> None:
    plugin.begin(style.label, plain(payload), task)


def open_mirrors(style: Style, payload: object, overlaps: bool) -> Closer | None:
    """Open a range in the mirrors, and return the call that closes it.

    A range that `overlaps` may end out of turn, or on another thread, so it cannot go on the stack
    that NVTX keeps for this thread.
    """
    in_tool = None
    if TOOL_ATTACHED and overlaps:
        in_tool = _nvtx.start(style, payload)
    elif TOOL_ATTACHED:
        push, in_tool = _nvtx.push_and_pop(style, payload)
        push()
    in_torch = _torch.start(style) if _torch.is_profiling() else None
    if in_tool and in_torch:
        return lambda: (in_torch(), in_tool())
    return in_tool or in_torch


def open_outside_profiler(style: Style) -> Closer:
    """Open a range in the recorder and the NVTX tool, and return the call that closes it.

    Make that call on this thread, and in the reverse order of opening.
    """
    pop = None
    if TOOL_ATTACHED:
        push, pop = _nvtx.push_and_pop(style)
        push()
    task = current_task()
    task_id, recorded = 0 if task is None else id(task), is_recording()
    if recorded:
        plugin.begin(style.label, None, task_id)

    def close() -> None:
        if recorded:
            plugin.end(style.label, task_id)
        if pop:
            pop()

    return close


def send_mark(style: Style, payload: object) -> None:
    if is_recording():
        plugin.mark(style.label, plain(payload))
    if TOOL_ATTACHED:
        _nvtx.mark(style, payload)
    if ENABLED and _torch.is_profiling() and (end := _torch.start(style)):
        end()
