"""Reducing a stack to what a diagnosis needs."""

import linecache
import os
import sys
import threading
from collections.abc import Iterable
from types import FrameType

from stepscope.core.plugin import Background, is_user_file
from stepscope.runs._capture.adapters.frame_rules import FrameRules
from stepscope.runs._capture.adapters.torch import frames as torch_frames
from stepscope.runs._schema.stacks import IN_MODEL, PREPARING, WAITING, Frame

Calls = tuple[tuple[str, int, str], ...]  # path, line and function, innermost first

_LIBRARIES = [torch_frames.RULES]
_RULES = FrameRules(*(sum(field, ()) for field in zip(*_LIBRARIES, strict=True)))
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_THREAD_STARTERS = {each.start.__code__.co_filename for each in (threading.Thread, Background)}
_LIBRARY_FRAMES = 3
_MOST_FRAMES = 32


def _is_in(path: str, places: tuple[str, ...]) -> bool:
    path = path.replace(os.sep, "/")
    return any(place in path for place in places)


def is_worker_entry(function: str) -> bool:
    return function in _RULES.worker_functions


def is_fetching(calls: Calls) -> bool:
    return any(_is_in(path, _RULES.fetching) for path, _, _ in calls)


def is_hook_machinery(path: str) -> bool:
    return path.startswith(_OURS) or _is_in(path, _RULES.hook_callers)


def summarize_calls(calls: Iterable[tuple[str, int, str]]) -> tuple[list[Frame], int]:
    """From (path, line, function), innermost first, to frames and flags.

    The frames are the innermost few and all of the user's own, in the same order.
    """
    frames: list[Frame] = []
    flags = 0
    for path, line, function in calls:
        if path.startswith(_OURS):
            continue
        if is_worker_entry(function):
            break
        is_user = is_user_file(path)
        if not is_user:
            flags |= IN_MODEL * _is_in(path, _RULES.model)
            flags |= WAITING * (not frames and _is_in(path, _RULES.communication))
            # A script may train while it is being imported, so only imports inside it count.
            importing = path.startswith("<frozen importlib") and not any(f.is_user for f in frames)
            flags |= PREPARING * (importing or _is_in(path, _RULES.compiler))
        elif function == "forward":  # It may have been called directly, with no library frame.
            flags |= IN_MODEL
        if len(frames) < (_MOST_FRAMES if is_user else _LIBRARY_FRAMES):
            source = linecache.getline(path, line).strip()[:200] if is_user else ""
            frames.append(Frame(path, line, function, is_user, source))
    if frames and ".wait()" in frames[0].source:  # On an asynchronous collective, in native code.
        flags |= WAITING
    return frames, flags


def calls_of(frame: FrameType | None) -> Calls:
    """Plain data, since a frame that is kept also keeps its tensors alive."""
    calls = []
    while frame is not None:
        code = frame.f_code
        calls.append((code.co_filename, frame.f_lineno or 0, code.co_name))
        frame = frame.f_back
    return tuple(calls)


def calls_of_thread(thread: int) -> Calls:
    """A thread's stack, and on top of it the Python that its backward pass is running.

    On an accelerator, hooks and custom functions run on a thread of autograd's own. It is known by
    its outermost frame, which is not one that Python or Stepscope starts a thread with.
    """
    frames = sys._current_frames()
    try:
        calls = calls_of(frames.pop(thread, None))
        if calls and _is_in(calls[0][0], _RULES.backward_engine):
            frames.pop(threading.main_thread().ident or 0, None)
            for others in map(calls_of, frames.values()):
                if others[-1][0] not in _THREAD_STARTERS:
                    return others + calls
        return calls
    finally:
        # This function's own frame is among them. That cycle would leave every thread's tensors to
        # the collector, and a forked worker aborts if it collects a pinned batch.
        frames.clear()
