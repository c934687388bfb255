"""The Python wrapper through which a hook observes a function."""

import functools
from collections.abc import Callable
from typing import Any

from stepscope.runs._capture import compilers
from stepscope.runs._capture.guard import Guard

Function = Callable[..., Any]


class Call:
    """One call of an observed function. It has a result or an error once it has ended."""

    __slots__ = ("args", "error", "kwargs", "result")

    @compilers.entry_point
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.result: Any = None
        self.error: BaseException | None = None

    def argument(self, position: int, name: str, default: object = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


Observer = Callable[[Call], object]


def observed(
    original: Function, guard: Guard, before: Observer | None = None, after: Observer | None = None
) -> Function:
    """If a signal handler raises in either observer, `after` is called with that error. So it may
    come twice for one call, or with no `before`.
    """

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if compilers.is_tracing():
            return original(*args, **kwargs)
        call = Call(args, kwargs)
        try:
            if before:
                guard.run(before, call)
            call.result = original(*args, **kwargs)
            if after:
                guard.run(after, call)
            return call.result
        except BaseException as error:
            if error.__traceback__:  # The script's traceback is as it would be without us.
                error.__traceback__ = error.__traceback__.tb_next
            if after:
                call.error = error
                guard.run(after, call)
                call.error = None
            raise

    return wrapper


WRAPPER_CODE = observed(print, Guard("", "", print)).__code__
"""It may not be compiled, though the function that it wraps may."""
