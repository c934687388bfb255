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
from stepscope.tracker._model.history import Call, Op, Phase, Site
from stepscope.tracker._torch import internals

# Each of Stepscope's packages may wrap a call, and none is where an operation was written.
_OURS = tuple(folder + os.sep for folder in sys.modules["stepscope"].__path__)
# Other modes and tensor classes pass an operation on, and are not where it was written.
_RELAYS = frozenset({"__torch_dispatch__", "__torch_function__"})
_CUSTOM_NODE = torch.autograd.function.BackwardCFunction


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

    def here(self, frame: FrameType, call: Call | None) -> tuple[Site, Call | None]:
        """The site of the operation that `frame` runs. In backward, `call` is the forward's."""
        published = context()
        step: Any = published.get("step")
        options = published.get("options")
        if options or self._options:
            self._share(options or {})
        node = internals.running_autograd_node()
        if node is None:
            updating = call is None and not torch.is_grad_enabled()
            if updating and _called_from(frame, internals.OPTIMIZER_FILE):
                return self._site_of(frame, "optimizer", step), call
            return self._site_of(frame, "forward", step), call
        if _called_from(frame, internals.CHECKPOINT_FILE, internals.ENGINE_FILE):
            return self._site_of(frame, "forward", step, recomputed=True), call
        return self._in_backward(node, frame, step)

    def link(self, op: Op, *operands: list[torch.Tensor]) -> None:
        """Note the autograd node that was just made for `op`, if there is one."""
        number = internals.next_sequence_number() - 1
        if number == self._last_number:
            return
        self._last_number = number
        # A custom Function makes its node, and then runs its operations with gradients off.
        if not torch.is_grad_enabled() or any(t.requires_grad for each in operands for t in each):
            self._numbers.append(number)
            self._forwards.append((op.name, op.site, op.call))

    def forget(self) -> None:
        """Keep only the last step's lines: a GAN runs a backward after the other net's update."""
        del self._numbers[: self._finished], self._forwards[: self._finished]
        self._finished = len(self._numbers)
        self._known.clear()

    def _site_of(
        self, frame: FrameType, phase: Phase, step: int | None, recomputed: bool = False
    ) -> Site:
        location, library, scaling = _lines(frame)
        location = location or "<unknown>:0"
        return self._site(self._options, location, library, phase, step, None, recomputed, scaling)

    def _in_backward(
        self, node: Any, frame: FrameType, step: int | None
    ) -> tuple[Site, Call | None]:
        kind = node.name().rpartition("::")[2]
        custom = isinstance(node, _CUSTOM_NODE)
        python_line = _lines(frame, short_of=internals.ENGINE_FILE)[0]
        if kind == "AccumulateGrad" or (python_line and not custom):
            # A hook, or DDP's all-reduce: the gradient of no operation.
            return self._site_of(frame, "backward", step), None
        found = self._forward_of(node)
        name, forward, call = found or (kind, self._site_of(frame, "backward", step), None)
        library, of = python_line or forward.library_location, kind if custom else name
        site = self._site(forward.options, forward.location, library, "backward", step, of)
        return site, call

    def _site(self, options: Mapping[str, object], *fields: Any) -> Site:
        """The one `Site` with these options, and these other fields in their order."""
        site = self._known.get(key := (id(options), fields))
        if site is None:
            arguments: Any = (*fields[:3], options, *fields[3:])
            site = self._known[key] = Site(*arguments)
        return site

    def _forward_of(self, node: Any) -> tuple[str, Site, Call | None] | None:
        number = internals.sequence_number(node)
        # A write through a view gets its node after it runs, so an exact match is not required.
        position = bisect.bisect_right(self._numbers, number)
        return self._forwards[position - 1] if position and number <= self._last_number else None

    def _share(self, options: Any) -> None:
        last = self._options
        if options.keys() != last.keys() or any(options[key] is not last[key] for key in last):
            self._options = MappingProxyType(dict(options))


def _lines(start: FrameType, short_of: str | None = None) -> tuple[str | None, str | None, bool]:
    """The user's line, a library's line beneath it, and whether GradScaler is on the way."""
    library, scaling = None, False
    frame: FrameType | None = start
    while frame is not None and (path := frame.f_code.co_filename) != short_of:
        owner = _owner(path)
        if owner == "framework":
            scaling = scaling or path == internals.SCALER_FILE
        elif (owner == "user" or library is None) and frame.f_code.co_name not in _RELAYS:
            if owner == "user":
                return f"{path}:{frame.f_lineno}", library, scaling
            library = f"{path}:{frame.f_lineno}"
        frame = frame.f_back
    return library, None, scaling


@functools.cache
def _owner(path: str) -> str:
    if path.startswith((internals.FOLDER, *_OURS)):
        return "framework"
    return "user" if is_user_file(path) else "library"


def _called_from(frame: FrameType | None, path: str, short_of: str | None = None) -> bool:
    while frame is not None and frame.f_code.co_filename != short_of:
        if frame.f_code.co_filename == path:
            return True
        frame = frame.f_back
    return False
