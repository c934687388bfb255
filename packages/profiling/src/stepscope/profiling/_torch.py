"""Ranges for torch.profiler, and stand-ins for torch.compile. This never imports torch.

Every private name of torch's that the package uses is here, or in `_modules/internals.py`.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from stepscope.core.plugin import Patch
from stepscope.profiling._style import Style, portable

F = TypeVar("F", bound=Callable[..., Any])

PROFILER_MODULE = "torch.autograd.profiler"
PROFILER_FLAG = "_is_profiler_enabled"

# torch writes names into its JSON traces without escaping them.
_JSON_SAFE = str.maketrans('"\\\n\r\t', "'/   ")

_handles: dict[object, object] = {}
_stop_hook: Patch | None = None


def traced_as(stand_in: Callable[..., Any]) -> Callable[[F], F]:
    """Have torch.compile trace `stand_in` in place of a callable. Eager calls pay nothing.

    These attributes are how it sees through `torch.jit.script_if_tracing`. Unlike
    `substitute_in_graph`, they need no hook on the import of torch.
    """

    def mark(function: F) -> F:
        vars(function).update({"__script_if_tracing_wrapper": True, "__original_fn": stand_in})
        return function

    return mark


def do_nothing(*args: object, **kwargs: object) -> None:
    """The stand-in for a call whose only effect is on listeners."""


def is_profiling() -> bool:
    return getattr(sys.modules.get(PROFILER_MODULE), PROFILER_FLAG, False)


def start(style: Style) -> Callable[[], None] | None:
    """Start a range in the active profiler, and return the call that ends it."""
    autograd = sys.modules["torch"]._C._autograd
    if autograd._profiler_type().name == "NVTX":  # Under `emit_nvtx`, it would arrive twice.
        return None
    _end_ranges_with_the_profiler()
    # What `record_function` does, less the operator call that dispatch modes would see.
    key, name = object(), portable(style.name).translate(_JSON_SAFE)
    _handles[key] = autograd._record_function_with_args_enter(name)
    return functools.partial(_end, key)


def _end(key: object) -> None:
    if (handle := _handles.pop(key, None)) is not None:
        sys.modules["torch"]._C._autograd._record_function_with_args_exit(handle)


def _end_ranges_with_the_profiler() -> None:
    """A handle points into its profiler's buffers, so it must not be ended under the next one."""
    global _stop_hook
    if _stop_hook is None:
        _stop_hook = Patch(sys.modules[PROFILER_MODULE], "_disable_profiler", _ending_ranges_first)
    _stop_hook.apply()


def _ending_ranges_first(disable: Callable[[], object]) -> Callable[[], object]:
    def end_and_disable() -> object:
        for key in reversed(list(_handles)):
            _end(key)
        if _stop_hook:
            _stop_hook.undo()
        return disable()

    return end_and_disable
