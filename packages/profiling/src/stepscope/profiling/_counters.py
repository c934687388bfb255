"""Numbers that change over time."""

import contextlib
import math
from typing import Any, SupportsFloat

from stepscope.core import plugin
from stepscope.profiling import _nvtx
from stepscope.profiling._listeners import is_recording
from stepscope.profiling._settings import TOOL_ATTACHED
from stepscope.profiling._style import style_of
from stepscope.profiling._torch import do_nothing, traced_as


@traced_as(do_nothing)
def counter(name: str, value: SupportsFloat) -> None:
    """Note the value of a number now, such as a queue's length. A trace draws it as a graph.

    A tensor of one element is read only while something listens, and that waits for its device.
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}")
    if type(value) is not float and type(value) is not int:
        _check(name, value)
    if is_recording() or TOOL_ATTACHED:
        style, number = style_of(name, None, None, None), _read(value)
        plugin.counter(style.label, number)
        if TOOL_ATTACHED:
            _nvtx.sample(style, number)


def _check(name: str, value: object) -> None:
    shape = tuple(getattr(value, "shape", ()))
    if not hasattr(value, "__float__") or math.prod(shape) != 1:
        what = f"an array of shape {shape}" if shape else repr(value)
        raise TypeError(f"the value of the counter {name!r} must be one real number, not {what}")


def _read(value: Any) -> float:
    if type(value) is int and abs(value) < 1 << 63:
        return value
    # What cannot be read, such as a meta tensor, must not fail only when something listens.
    with contextlib.suppress(Exception):
        return float(value.item() if hasattr(value, "item") else value)
    return math.nan
