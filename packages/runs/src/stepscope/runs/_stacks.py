"""Reducing a stack to what a diagnosis needs."""

import linecache
import os
from collections.abc import Iterable
from types import FrameType

from stepscope.core.plugin import is_user_file
from stepscope.runs._schema import IN_MODEL, PREPARING, WAITING, Frame

Calls = tuple[tuple[str, int, str], ...]  # path, line and function, innermost first

_OURS = os.path.dirname(__file__)
_LIBRARY_FRAMES = 3
_MOST_FRAMES = 32


def _under(*folders: str) -> tuple[str, ...]:
    return tuple(os.path.join("", "torch", *folder.split("/")) for folder in folders)


_MODEL = _under("nn/modules/", "nn/functional.py", "_functorch/", "_inductor/output_code.py")
_COMMUNICATION = _under("distributed/", "nn/parallel/distributed.py", "autograd/graph.py")
_COMPILER = _under("_dynamo/convert_frame.py", "_inductor/compile_fx.py")


def _is_in(path: str, places: tuple[str, ...]) -> bool:
    return any(place in path for place in places)


def summarize_calls(calls: Iterable[tuple[str, int, str]]) -> tuple[list[Frame], int]:
    """From (path, line, function), innermost first, to frames and flags.

    The frames are the innermost few and all of the user's own, in the same order.
    """
    frames: list[Frame] = []
    flags = 0
    for path, line, function in calls:
        if path.startswith(_OURS):
            continue
        if function == "_worker_loop":  # In a forked worker, what lies beyond is the parent's.
            break
        is_user = is_user_file(path)
        if not is_user:
            flags |= IN_MODEL * _is_in(path, _MODEL)
            flags |= WAITING * (not frames and _is_in(path, _COMMUNICATION))
            # A script may train while it is being imported, so only imports inside it count.
            importing = path.startswith("<frozen importlib") and not any(f.is_user for f in frames)
            flags |= PREPARING * (importing or _is_in(path, _COMPILER))
        elif function == "forward":  # It may have been called directly, with no torch frame.
            flags |= IN_MODEL
        if len(frames) < (_MOST_FRAMES if is_user else _LIBRARY_FRAMES):
            source = linecache.getline(path, line).strip()[:200] if is_user else ""
            frames.append(Frame(path, line, function, is_user, source))
    if frames and ".wait()" in frames[0].source:  # On an asynchronous collective, in native code.
        flags |= WAITING
    return frames, flags


def calls_of(frame: FrameType | None) -> Calls:
    """Plain data, since a frame that is kept pins its tensors."""
    calls = []
    while frame is not None:
        code = frame.f_code
        calls.append((code.co_filename, frame.f_lineno or 0, code.co_name))
        frame = frame.f_back
    return tuple(calls)
