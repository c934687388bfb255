"""Which line, phase and options an operation belongs to."""

import bisect
import functools
import os
import sys
from collections.abc import Mapping
from types import FrameType, MappingProxyType
from typing import Any

import torch

from stepscope.core.plugin import context, is_user_file
from stepscope.tracker._history import Call, Op, Site
from stepscope.tracker._torch import internals

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Sites:
    """Makes one `Site` for all the operations that share it."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Site] = {}
        self._options: Mapping[str, object] = MappingProxyType({})
        # Autograd numbers its nodes as it makes them. These are the forward operations by number.
        self._numbers: list[int] = []
        self._forwards: list[tuple[str, Site, Call | None]] = []
        self._finished = 0
        self._last_number = internals.next_sequence_number() - 1

    def here(self, call: Call | None) -> tuple[Site, Call | None]:
        """The site of the operation now running. In backward, the module call is the forward's."""
        frame, published = sys._getframe(1), context()
        step: Any = published.get("step")
        node = internals.running_autograd_node()
        recomputed = node is not None and _called_from(
            frame, internals.CHECKPOINT_FILE, internals.ENGINE_FILE
        )
        location, library, scaling = _lines(frame)
        options, gradient_of = self._share(published.get("options") or {}), None
        if node is not None and not recomputed:
            phase, gradient_of = "backward", node.name().rpartition("::")[2]
            if forward := self._forward_of(node):
                name, (location, library, _, options, *_), call = forward
                if not isinstance(node, torch.autograd.function.BackwardCFunction):
                    gradient_of = name
        elif call is None and not torch.is_grad_enabled():
            phase = "optimizer" if _called_from(frame, internals.OPTIMIZER_FILE) else "forward"
        else:
            phase = "forward"
        facts: Any = location, library, phase, options, step, gradient_of, recomputed, scaling
        key = *facts[:3], id(options), *facts[4:]
        return self._known.get(key) or self._known.setdefault(key, Site(*facts)), call

    def link(self, op: Op, needs_grad: bool) -> None:
        """Note the autograd node that was just made for `op`, if there is one."""
        number = internals.next_sequence_number() - 1
        # A custom Function makes its node, and then runs its operations with gradients off.
        if number != self._last_number and (needs_grad or not torch.is_grad_enabled()):
            self._numbers.append(number)
            self._forwards.append((op.name, op.site, op.call))
        self._last_number = number

    def forget(self) -> None:
        """Keep only the last step's lines: a GAN runs a backward after the other net's update."""
        del self._numbers[: self._finished], self._forwards[: self._finished]
        self._finished = len(self._numbers)
        self._known.clear()

    def _forward_of(self, node: Any) -> tuple[str, Site, Call | None] | None:
        number = internals.sequence_number(node)
        # A write through a view gets its node after it runs, so an exact match is not required.
        position = bisect.bisect_right(self._numbers, number)
        return self._forwards[position - 1] if position and number <= self._last_number else None

    def _share(self, options: Any) -> Mapping[str, object]:
        last = self._options
        if options.keys() != last.keys() or any(options[key] is not last[key] for key in last):
            self._options = MappingProxyType(dict(options))
        return self._options


def _lines(start: FrameType) -> tuple[str, str | None, bool]:
    """The user's line, a library's line beneath it, and whether GradScaler is on the way."""
    library, scaling = None, False
    frame: FrameType | None = start
    while frame is not None:
        path = frame.f_code.co_filename
        owner = _owner(path)
        if owner == "user":
            return f"{path}:{frame.f_lineno}", library, scaling
        if owner == "library" and library is None:
            library = f"{path}:{frame.f_lineno}"
        scaling = scaling or path == internals.SCALER_FILE
        frame = frame.f_back
    return library or "<unknown>:0", None, scaling


@functools.cache
def _owner(path: str) -> str:
    if path.startswith((internals.FOLDER, _OURS)):
        return "framework"
    return "user" if is_user_file(path) else "library"


def _called_from(frame: FrameType | None, path: str, short_of: str | None = None) -> bool:
    while frame is not None and frame.f_code.co_filename != short_of:
        if frame.f_code.co_filename == path:
            return True
        frame = frame.f_back
    return False
