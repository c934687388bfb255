"""What lets torch.compile read options and enter scopes, without importing torch.

It cannot trace a ContextVar. A module's attributes, though, it reads for real and guards on. So
traced code reads through the properties of `live`, and is compiled again when a value changes.
"""

import functools
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any, TypeVar

from stepscope.options._layers import Layer
from stepscope.options._stack import get_top, push

F = TypeVar("F", bound=Callable[..., Any])


def traced_as(twin: Callable[..., Any]) -> Callable[[F], F]:
    """Have torch.compile trace `twin` in place of a function. Eager calls pay nothing.

    This is the private attribute by which it finds the source of a scripted function.
    """

    def mark(function: F) -> F:
        function._torchdynamo_inline = twin  # type: ignore[attr-defined]
        return function

    return mark


@traced_as(lambda: True)
def is_tracing() -> bool:
    return False


def compile_apart(wrapper: Any, wrapped: object) -> None:
    """Give `wrapper` a code object that only wrappers of the same code share.

    torch.compile keeps its graphs on the code object, and gives up on one that has had eight.
    """
    owner: Any = getattr(wrapped, "__code__", type(wrapped))
    wrapper.__code__ = _copy_for(wrapper.__code__, owner)


@functools.lru_cache(1024)
def _copy_for(code: CodeType, owner: object) -> CodeType:
    return code.replace()


class _Live(ModuleType):
    @property
    def values(self) -> dict[str, Any]:
        """The values from the scopes around the compiled code."""
        return get_top()[0]

    @property
    def entered(self) -> tuple[dict[str, Any], ...]:
        """The values of each scope that the trace has entered. It starts with none.

        They are kept apart from the chain because inside a checkpoint, torch.compile allows
        changes only to constants, and only if they are changed back.
        """
        return ()

    @entered.setter
    def entered(self, still_open: tuple[dict[str, Any], ...]) -> None:
        # Runs after the graph. A scope is still open only if `__enter__` was called by hand.
        for values in still_open:
            layer = Layer()
            layer._values, layer._where = values, None
            push(layer)


live = _Live(f"{__name__}.live")
