"""The ranges of a backward pass, which follow the module whose autograd node is running."""

import functools
import math
import threading
import weakref
from typing import Any

import torch

from stepscope.profiling import _listeners, _torch
from stepscope.profiling._listeners import Closer
from stepscope.profiling._modules import internals
from stepscope.profiling._style import Style


class Call:
    """One call of a module. Of its nodes and its children's, `oldest_node` runs last."""

    __slots__ = ("oldest_node", "parent", "style")

    def __init__(self, style: Style, parent: "Call | None") -> None:
        self.style, self.parent = style, parent
        self.oldest_node = math.inf

    def lineage(self) -> list["Call"]:
        """The calls that were open during this one, from the outermost to itself."""
        return [*self.parent.lineage(), self] if self.parent else [self]


class _Pass:
    """The ranges that one backward pass has open on one thread, from the outermost in."""

    def __init__(self, number: int) -> None:
        self.number, self.is_over = number, False
        self._open: list[tuple[Call, Closer]] = []
        self._open_in_profiler: list[Closer] = []

    def before_node(self, owner: Call) -> None:
        lineage = owner.lineage()
        while self._open and self._open[-1][0] not in lineage:
            self._open.pop()[1]()
        for call in lineage[len(self._open) :]:
            self._open.append((call, _listeners.open_outside_profiler(call.style)))
        # torch.profiler has a range of its own around each node, hooks included. Ours would cross
        # it, and a viewer drops ranges that cross. So there they begin and end with each node.
        if _torch.is_profiling():
            self._open_in_profiler += filter(None, (_torch.start(call.style) for call in lineage))

    def after_node(self, number: float) -> None:
        while self._open_in_profiler:
            self._open_in_profiler.pop()()
        while self._open and self._open[-1][0].oldest_node >= number:
            self._open.pop()[1]()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: list[_Pass] = []  # Reentrant checkpointing runs one inside another.


_thread = _Thread()


def hook(node: Any, number: int, owner: Call) -> None:
    """Have the ranges of `owner`, and of the calls around it, open while `node` runs."""
    call: Call | None = owner
    while call and number < call.oldest_node:
        call.oldest_node, call = number, call.parent
    node.register_prehook(functools.partial(_before_node, owner))
    node.register_hook(functools.partial(_after_node, number))


@internals.never_compiled(callees=True)
def _before_node(owner: Call, *gradients: object) -> None:
    if not torch.compiler.is_dynamo_compiling():  # Compiled autograd traces hooks.
        _current_pass().before_node(owner)


@internals.never_compiled(callees=True)
def _after_node(number: int, *gradients: object) -> None:
    if not torch.compiler.is_dynamo_compiling():
        _current_pass().after_node(number)


def _current_pass() -> _Pass:
    _close_finished_passes()
    passes, number = _thread.passes, internals.current_backward_pass()
    if not passes or passes[-1].number != number:
        passes.append(_Pass(number))
        # A pass may skip a module's oldest node, or fail. Then this ends what is still open.
        callback = functools.partial(_finish, passes[-1])
        weakref.finalize(callback, _finish, passes[-1]).atexit = False
        internals.call_after_backward(callback)
    return passes[-1]


@internals.never_compiled(callees=True)
def _finish(finished: _Pass) -> None:
    finished.is_over = True
    _close_finished_passes()


def _close_finished_passes() -> None:
    """A range ends on its own thread, so a device's thread may only do this in its next pass."""
    passes = _thread.passes
    while passes and passes[-1].is_over:
        passes.pop().after_node(-math.inf)
