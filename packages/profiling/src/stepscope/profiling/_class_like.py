"""nvtx's `annotate` is a class. Ours is a function, for speed, that can also stand in for one."""

import functools
import operator
import types
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _Function:
    """The twin of native/function.c, as `isinstance` asks nothing of a Python function."""

    __qualname__: str
    _classes: tuple[type, ...]
    __call__ = property(operator.attrgetter("__wrapped__"))

    def __get__(self, *_: object) -> Self:
        return self

    def __reduce__(self) -> str:
        return self.__qualname__

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._classes)


def class_like(function: F) -> F:
    """`function`, ready for `stand_for`."""
    if isinstance(function, types.FunctionType):
        return cast(F, functools.update_wrapper(_Function(), function))
    return function


def stand_for(function: object, returned: type, base: type) -> None:
    """Subclasses of `function` get `base`, and `isinstance` accepts them and what it returns."""
    vars(function).update(_classes=(returned, base), __mro_entries__=lambda _: (base,))
