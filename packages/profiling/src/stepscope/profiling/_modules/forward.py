"""A range around each call of an annotated module.

This wraps `nn.Module.__call__`, and leaves the modules as they are. Hooks would be copied and
pickled with the model, and torch's transformer layers take a path that rounds differently as soon
as they have any.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from stepscope.core.plugin import Patch
from stepscope.profiling import _listeners
from stepscope.profiling._annotations import annotate, enter, leave
from stepscope.profiling._modules import internals
from stepscope.profiling._modules.backward import Call
from stepscope.profiling._modules.ownership import Ownership
from stepscope.profiling._style import Color, Style, Text, style_of


class _Ranges(NamedTuple):
    forward: Any
    backward: Style


class _Running(threading.local):
    """The innermost annotated call on this thread, and the nodes made under the outermost."""

    call: Call | None = None
    ownership: Ownership


_annotated: weakref.WeakKeyDictionary[nn.Module, _Ranges] = weakref.WeakKeyDictionary()
_running = _Running()


def add(model: nn.Module, color: Color, domain: Text) -> None:
    for path, module in model.named_modules():
        name = path or type(module).__name__
        backward = style_of(f"{name} backward", color, domain, None)
        _annotated[module] = _Ranges(annotate(name, color, domain), backward)
    _patch.apply()


def remove(model: nn.Module) -> None:
    for module in model.modules():
        _annotated.pop(module, None)
    if not _annotated:
        _patch.undo()


def _with_ranges(call: Callable[..., Any]) -> Callable[..., Any]:
    # All modules share this code, and torch.compile gives up on code that has had eight graphs.
    @functools.wraps(call)
    @internals.never_compiled(callees=False)
    def annotated(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or (begun := _begin(module)) is None:
            return call(module, *args, **kwargs)
        result = None
        try:
            result = call(module, *args, **kwargs)
            return result
        finally:
            _end(*begun, result)

    return annotated


@internals.never_compiled(callees=True)
def _begin(module: nn.Module) -> tuple[Any, Call] | None:
    if not (_listeners.is_recording() or _listeners.is_mirroring()):
        return None
    # A module that defines `__eq__` may have no hash, and then it cannot have been annotated.
    ranges = _annotated.get(module) if type(module).__hash__ else None  # type: ignore[truthy-function]
    if ranges is None:
        return None
    entered = enter(ranges.forward)
    if _running.call is None:
        _running.ownership = Ownership()
    _running.call = call = Call(ranges.backward, _running.call)
    _running.ownership.pass_to(call)
    return entered, call


@internals.never_compiled(callees=True)
def _end(entered: Any, call: Call, result: object) -> None:
    _running.call = call.parent
    leave(entered)
    _running.ownership.pass_to(call.parent)
    _running.ownership.hook_nodes_behind(result)


_patch = Patch(nn.Module, "__call__", _with_ranges)
