"""`OptionsScope`, and how its entry and exit are reported."""

import functools
from collections.abc import Callable
from logging import DEBUG, Logger
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from stepscope.core.plugin import Label, is_recording, start, stop
from stepscope.options._built_in import AMP, PARTIALTYPE, SERIAL_FACTOR, SERIAL_MODE
from stepscope.options._decoration import cover
from stepscope.options._dynamo import let_compiled_code_enter
from stepscope.options._layers import Layer, caller, place, process_values
from stepscope.options._recomputation import keep_options_in_checkpoints
from stepscope.options._registry import find
from stepscope.options._stack import get_top, pop, set_top
from stepscope.options._tracing import compile_apart, is_tracing, live

F = TypeVar("F", bound=Callable[..., Any])

_RANGE = Label("OptionsScope", "stepscope.options")

# Bound once, as each scope that is made calls them.
_AMP, _PARTIALTYPE = AMP._clean, PARTIALTYPE._clean
_SERIAL_FACTOR, _SERIAL_MODE = SERIAL_FACTOR._clean, SERIAL_MODE._clean


@functools.cache
def _prepare_torch() -> None:
    let_compiled_code_enter(OptionsScope)
    keep_options_in_checkpoints()


class OptionsScope(Layer):
    """Sets options for a `with` block or a decorated function. None means "inherit".

    .. code-block:: python

        with OptionsScope(serial_factor=6, serial_mode="output_channels"):
            y = linear(x, weight)

    Any registered option is a keyword, `memory_budget` among them. A bad name or value raises
    `OptionError` when the scope is made. It keeps no state, so it can be entered again, within
    itself, and by many threads and tasks at once.

    Each option is also a read-only attribute, such as `scope.serial_factor`. It gives the value
    that this scope sets, or None if the scope inherits it.

    A `with` block in a generator stays open while the generator is suspended, as any `with`
    block does. Decorate the generator, and all its scopes are suspended with it.
    """

    __slots__ = ()

    def __init__(
        self,
        /,
        amp: float | str | None = None,
        partialtype: str | None = None,
        serial_factor: int | str | None = None,
        serial_mode: str | None = None,
        **others: object,
    ) -> None:
        # Spelt out, because a loop over the four would slow every scope.
        values = {}
        if amp is not None:
            values["amp"] = _AMP(amp)
        if partialtype is not None:
            values["partialtype"] = _PARTIALTYPE(partialtype)
        if serial_factor is not None:
            values["serial_factor"] = _SERIAL_FACTOR(serial_factor)
        if serial_mode is not None:
            values["serial_mode"] = _SERIAL_MODE(serial_mode)
        for name in others:
            option = find(name)
            if others[name] is not None:
                values[name] = option._clean(others[name])
        self._values = values
        if is_tracing():
            self._where = None
        else:
            self._where = caller()
            _prepare_torch()

    if TYPE_CHECKING:  # Each option has a descriptor, as a real `__getattr__` would slow scopes.

        def __getattr__(self, name: str) -> Any: ...

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        attributes, slots = state
        for name, value in ((attributes or {}) | slots).items():
            object.__setattr__(self, name, value)
        _prepare_torch()

    def __enter__(self) -> Self:
        if is_tracing():
            live.entered = (*live.entered, self._values)
            return self
        below = get_top()
        values = below[0] | self._values
        logger = values.get("logger") or process_values["logger"]
        if logger.isEnabledFor(DEBUG) or is_recording():
            set_top((values, below, self, self._report_entry(logger)))
        else:
            set_top((values, below, self, None))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if is_tracing() and live.entered:
            live.entered = live.entered[:-1]
        elif (report := pop(self)) is not None:
            logger, range_id = report
            if range_id is not None:
                stop(range_id)
            logger.debug("exit %r", self)

    def _report_entry(self, logger: Logger) -> tuple[Logger, int | None]:
        logger.debug("enter %r from %s", self, place(self._where))
        # Not a nesting range: the scopes of tasks and generators overlap on one thread.
        return logger, start(_RANGE, self._values) if is_recording() else None

    def __call__(self, function: F) -> F:
        """Decorate a function, coroutine function, generator or asynchronous generator."""
        if isinstance(function, staticmethod | classmethod):
            return cast(F, type(function)(self(function.__func__)))
        if isinstance(function, type) or not callable(function):
            raise TypeError(f"OptionsScope decorates functions and methods, not {function!r}")
        covered = cover(self._enterable, function)
        if not is_tracing():
            compile_apart(covered, function)
        return covered

    def _enterable(self) -> "OptionsScope":
        if not is_tracing():
            return self
        twin = OptionsScope()  # Any version of torch.compile can enter what it saw being made.
        twin._values = self._values
        return twin

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self._values.items())
        return f"OptionsScope({values})"
