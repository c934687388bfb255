"""Giving each operation its forward options back when torch's own checkpoint recomputes it.

torch recomputes during backward, when the forward pass's scopes may be closed and others open.
An operation that chunked differently then would save different tensors, and torch would hand
them to the wrong nodes, often in silence. torch offers no hook for a checkpoint that someone else
called. So an operation looks up the call stack for checkpoints, and leaves its options on a tape
in each. A recomputation plays its tape back in order.

This reaches into private names of torch's checkpoint, but patches nothing global.
"""

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import Any

import torch
import torch.utils.checkpoint

from stepscope.options._layers import Snapshot


class _Tape:
    """Stands in for the function that a checkpoint calls to recompute."""

    def __init__(self, recompute: Callable[..., Any]) -> None:
        self.recompute = recompute
        self.snapshots: list[Snapshot] = []

    def __call__(self, *args: Any) -> Any:
        unplayed = iter(self.snapshots)  # noqa: F841 (`forward_options` reads it from this frame)
        return self.recompute(*args)


_PLAYING = _Tape.__call__.__code__
_REENTRANT = inspect.unwrap(torch.utils.checkpoint.CheckpointFunction.forward).__code__
_NON_REENTRANT = inspect.unwrap(torch.utils.checkpoint.checkpoint).__code__


def _tape_of(frame: FrameType) -> _Tape | None:
    names = frame.f_locals
    if frame.f_code is _REENTRANT:
        holder, attribute = names["ctx"], "run_function"
    elif "gen" in names:
        holder, attribute = names["gen"].gi_frame.f_locals["new_frame"], "recompute_fn"
    else:
        return None  # `checkpoint` handed over to the reentrant kind.
    tape = getattr(holder, attribute)
    if not isinstance(tape, _Tape):
        tape = _Tape(tape)
        setattr(holder, attribute, tape)
    return tape


def forward_options() -> AbstractContextManager[None]:
    """The context for one operation: in a recomputation, the options that it first ran under."""
    if torch.compiler.is_dynamo_compiling():
        return nullcontext()  # A compiled checkpoint is traced once, so it cannot differ.
    tapes, played = [], None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code is _PLAYING:
            played = next(frame.f_locals["unplayed"], None)
            break
        if (code is _NON_REENTRANT or code is _REENTRANT) and (tape := _tape_of(frame)):
            tapes.append(tape)
        frame = frame.f_back
    if tapes:
        snapshot = played or Snapshot.take()
        for tape in tapes:
            tape.snapshots.append(snapshot)
    return played or nullcontext()
