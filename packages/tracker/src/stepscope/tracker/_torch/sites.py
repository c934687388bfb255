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
from stepscope.tracker._model.history import Call, Op, Site
from stepscope.tracker._torch import internals

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Other modes and tensor classes pass an operation on, and are not where it was written.
_RELAYS = frozenset({"__torch_dispatch__", "__torch_function__"})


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
        location, library, scaling = _lines(frame)
        options = self._share(published.get("options") or {})
        site = Site(location or "<unknown>:0", library, "forward", options, step, scaling=scaling)
        if (node := internals.running_autograd_node()) is not None:
            if _called_from(frame, internals.CHECKPOINT_FILE, internals.ENGINE_FILE):
                site = site._replace(recomputed=True)
            else:
                site, call = self._in_backward(site._replace(phase="backward"), node, frame)
        elif (
            call is None
            and not torch.is_grad_enabled()
            and _called_from(frame, internals.OPTIMIZER_FILE)
        ):
            site = site._replace(phase="optimizer")
        return self._known.setdefault((*site[:3], id(site.options), *site[4:]), site), call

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

    def _in_backward(self, site: Site, node: Any, frame: FrameType) -> tuple[Site, Call | None]:
        kind = node.name().rpartition("::")[2]
        custom = isinstance(node, torch.autograd.function.BackwardCFunction)
        python_line = _lines(frame, short_of=internals.ENGINE_FILE)[0]
        if kind == "AccumulateGrad" or (python_line and not custom):
            return site, None  # A hook, or DDP's all-reduce: the gradient of no operation.
        name, forward, call = self._forward_of(node) or (kind, site, None)
        return site._replace(
            location=forward.location,
            library_location=python_line or forward.library_location,
            options=forward.options,
            gradient_of=kind if custom else name,
        ), call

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


def _lines(start: FrameType, short_of: str | None = None) -> tuple[str | None, str | None, bool]:
    """The user's line, a library's line beneath it, and whether GradScaler is on the way."""
    library, scaling = None, False
    frame: FrameType | None = start
    while frame is not None and (path := frame.f_code.co_filename) != short_of:
        owner = "framework" if frame.f_code.co_name in _RELAYS else _owner(path)
        if owner == "user":
            return f"{path}:{frame.f_lineno}", library, scaling
        if owner == "library" and library is None:
            library = f"{path}:{frame.f_lineno}"
        scaling = scaling or path == internals.SCALER_FILE
        frame = frame.f_back
    return library, None, scaling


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
