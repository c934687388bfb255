"""Covering a function's body with a scope, however often that body is suspended."""

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, cast

from stepscope.options._stack import Link, cut, push, reopen

F = TypeVar("F", bound=Callable[..., Any])
Scope = AbstractContextManager[object]


class _Body:
    """The scopes of one suspendable call. They are open only inside `with body:`."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._suspended: list[Link] = []

    def __enter__(self) -> None:
        push(self)
        reopen(self._suspended)

    def __exit__(self, *exception: object) -> None:
        _, self._suspended = cut(self)

    def drive(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Like `yield from steps`, with the scopes open only while `steps` runs."""
        resume: Callable[[Any], Any] = steps.send
        argument: Any = None
        while True:
            try:
                with self:
                    # In a list, so that this frame holds no yielded tensor while suspended.
                    item = [resume(argument)]
            except StopIteration as stop:
                return stop.value
            finally:
                argument = None
            try:
                resume, argument = steps.send, (yield item.pop())
            except GeneratorExit:
                with self:
                    steps.close()
                raise
            except BaseException as error:
                resume, argument = steps.throw, error

    @types.coroutine
    def wait(self, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Like `await awaitable`, with the scopes open only while it runs."""
        return (yield from self.drive(awaitable.__await__()))


@contextmanager
def _body_in(scope: Scope) -> Iterator[_Body]:
    body = _Body()
    with body:
        scope.__enter__()
    try:
        yield body
    finally:
        with body:
            scope.__exit__(None, None, None)


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    # Hidden from the event loop, which would close it at shutdown in a race with its wrapper.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def cover(scope: Callable[[], Scope], function: F) -> F:
    """A function of the same kind as `function`, whose body runs in `scope()`."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with _body_in(scope()) as body:
            return (yield from body.drive(function(*args, **kwargs)))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with _body_in(scope()) as body:
            return await body.wait(function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with _body_in(scope()) as body:
            inner = function(*args, **kwargs)
            step = _first_step(inner)
            while True:
                try:
                    item = [await body.wait(step)]
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item.pop()))
                except GeneratorExit:
                    await body.wait(inner.aclose())
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    wrapper: Callable[..., Any] = plain
    for body in (function, type(function).__call__):
        if inspect.isgeneratorfunction(body):
            wrapper = generator
        elif inspect.iscoroutinefunction(body):
            wrapper = coroutine
        elif inspect.isasyncgenfunction(body):
            wrapper = async_generator
    # A callable object's attributes, such as a model's parameters, are not the wrapper's to copy.
    copied = ("__dict__",) if inspect.isfunction(function) else ()
    return cast(F, functools.update_wrapper(wrapper, function, updated=copied))
