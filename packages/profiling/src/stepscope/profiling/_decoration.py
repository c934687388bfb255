"""Wrapping a callable so that its body is timed and its kind is kept."""

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, NamedTuple

Function = Callable[..., Any]

# Passing arguments on by name takes half the time of `*args, **kwargs`, which is most of what a
# decorated call costs. The odd names keep clear of the function's own parameters.
_PLAIN_WRAPPER = """
def bind(_stepscope_function, _stepscope_enter, _stepscope_leave, _stepscope_annotation):
    def wrapper({parameters}):
        _stepscope_entered = _stepscope_enter(_stepscope_annotation)
        try:
            return _stepscope_function({arguments})
        finally:
            _stepscope_leave(_stepscope_entered)
    return wrapper
"""
_ANY_ARGUMENTS = "*args, **kwargs"


class Timer(NamedTuple):
    """A range is `entered = enter(annotation)`, and then `leave(entered)`."""

    enter: Function
    leave: Function
    annotation: object


def name_of(target: Any) -> str:
    """What to call `target`'s ranges by default."""
    if isinstance(target, functools.partial):
        return name_of(target.func)
    if not callable(target) and not isinstance(target, classmethod):
        raise TypeError(f"annotate() decorates functions, methods and classes, not {target!r}")
    return str(getattr(target, "__name__", type(target).__name__))


def wrap(target: Any, timer: Timer) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(wrap(target.__func__, timer))
    if isinstance(target, type):
        return _wrap_constructor(target, timer)
    wrapper: Any = _wrapper_of_same_kind(target, timer)
    # torch.compile keeps its graphs on the code object, and gives up on one that has had eight.
    wrapper.__name__ = wrapper.__qualname__ = name = name_of(target)
    wrapper.__code__ = wrapper.__code__.replace(co_name=name, co_qualname=name)
    # A callable object's attributes, such as a model's parameters, are not the wrapper's to copy.
    copied = ("__dict__",) if inspect.isroutine(target) else ()
    return functools.update_wrapper(wrapper, target, updated=copied)


def _wrapper_of_same_kind(target: Function, timer: Timer) -> Function:
    for body in (target, type(target).__call__):
        if inspect.iscoroutinefunction(body):
            return _coroutine(target, timer)
        if inspect.isasyncgenfunction(body):
            return _async_generator(target, timer)
        if inspect.isgeneratorfunction(body):
            flags = getattr(getattr(body, "__code__", None), "co_flags", 0)
            wrapper = _generator(target, timer)
            return types.coroutine(wrapper) if flags & inspect.CO_ITERABLE_COROUTINE else wrapper
    return _plain(target, timer)


def _wrap_constructor(cls: Any, timer: Timer) -> Any:
    if "__init__" in vars(cls):
        cls.__init__ = wrap(cls.__init__, timer)
    elif cls.__init__ is not object.__init__:

        @functools.wraps(cls.__init__)
        def inherited(self: Any, /, *args: Any, **kwargs: Any) -> None:
            super(cls, self).__init__(*args, **kwargs)

        cls.__init__ = wrap(inherited, timer)
    elif cls.__new__ is not object.__new__:
        cls.__new__ = staticmethod(wrap(cls.__new__, timer))
    return cls


def _plain(function: Function, timer: Timer) -> Function:
    if type(function) is not types.FunctionType:
        return _compile(_ANY_ARGUMENTS, _ANY_ARGUMENTS)(function, *timer)
    wrapper = _compile(*_spell_signature(function.__code__))(function, *timer)
    wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return wrapper


def _spell_signature(code: types.CodeType) -> tuple[str, str]:
    """The source of `code`'s parameters, and of the arguments that pass them all on."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    options = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    arguments = [*positional, *rest, *(f"{name}={name}" for name in keywords), *options]
    if code.co_posonlyargcount:
        positional.insert(code.co_posonlyargcount, "/")
    star = ["*"] if keywords and not rest else rest
    return ", ".join([*positional, *star, *keywords, *options]), ", ".join(arguments)


@functools.lru_cache(1024)
def _compile(parameters: str, arguments: str) -> Callable[..., types.FunctionType]:
    source = _PLAIN_WRAPPER.format(parameters=parameters, arguments=arguments)
    defined: dict[str, Callable[..., types.FunctionType]] = {}
    exec(compile(source, "<annotate>", "exec"), globals(), defined)
    return defined["bind"]


def _coroutine(function: Function, timer: Timer) -> Function:
    enter, leave, annotation = timer

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        entered = enter(annotation)
        try:
            return await function(*args, **kwargs)
        finally:
            leave(entered)

    return wrapper


def _generator(function: Function, timer: Timer) -> Function:
    enter, leave, annotation = timer

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        resume, argument = inner.send, None
        while True:
            entered = enter(annotation)
            try:
                item = [resume(argument)]  # In a list, so that this frame can let go of it.
            except StopIteration as stop:
                return stop.value
            finally:
                argument = None
                leave(entered)
            try:
                resume, argument = inner.send, (yield item.pop())
            except BaseException as error:  # GeneratorExit too: cleaning up is part of the body.
                resume, argument = inner.throw, error

    return wrapper


def _async_generator(function: Function, timer: Timer) -> Function:
    enter, leave, annotation = timer

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        step: Any = _first_step(inner)
        while True:
            entered = enter(annotation)
            try:
                item = [await step]
            except StopAsyncIteration:
                return
            finally:
                step = None
                leave(entered)
            try:
                step = inner.asend((yield item.pop()))
            except BaseException as error:
                step = inner.athrow(error)

    return wrapper


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Starts `inner` unseen by the event loop, which would race its wrapper to close it."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
