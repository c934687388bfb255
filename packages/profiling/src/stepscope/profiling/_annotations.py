"""Ranges that nest, and marks. These bodies run only where their native twins were not built."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast, overload

from stepscope.core.plugin import native_api
from stepscope.profiling import _decoration, _listeners, _nvtx, _open_ranges, _tasks, _torch
from stepscope.profiling._backend import accelerated, native
from stepscope.profiling._class_like import class_like, stand_for
from stepscope.profiling._settings import ENABLED, TOOL_ATTACHED
from stepscope.profiling._style import CACHED, Category, Color, Style, Text, style_of, to_text
from stepscope.profiling._torch import do_nothing, traced_as

F = TypeVar("F", bound=Callable[..., Any])


class Annotation:
    """What `annotate` returns. It can be reused, re-entered, and shared by threads and tasks."""

    __slots__ = ("_arguments", "_entered", "_open", "_style")

    def __init__(self, style: Style, arguments: tuple[Any, ...]) -> None:
        self._style, self._arguments = style, arguments
        self._entered = self._open = 0  # Blocks entered while nothing listens are only counted.

    def __enter__(self) -> Self:
        if self._open or _listeners.is_recording() or _listeners.is_mirroring():
            _open_ranges.open_range(self, self._style, self._arguments[-1])
            self._open += 1
        self._entered += 1
        return self

    def __exit__(self, *exception: object) -> None:
        if self._open and (
            _open_ranges.close_own(self)
            or (self._entered == self._open and _open_ranges.close_stray(self))
        ):
            self._open -= 1
        self._entered = max(self._entered - 1, self._open)

    def __call__(self, func: F) -> F:
        return _decorate(self, func)

    def __reduce__(self) -> tuple[Any, ...]:
        return annotate, self._arguments

    def __repr__(self) -> str:
        return f"annotate{self._arguments!r}"


def _no_annotation(message: object = None, *args: object, **kwargs: object) -> object:
    # torch.compile can carry this class across a graph break, but not a subclass of it.
    return message if callable(message) else contextlib.nullcontext()


@functools.lru_cache(CACHED, typed=True)
def _shared(style: Style, *fields: object) -> Annotation:
    return Annotation(style, (*fields, None))


@overload
def annotate(message: F) -> F: ...
@overload
def annotate(
    message: Text = None,
    color: Color = None,
    domain: Text = None,
    category: Category = None,
    payload: object = None,
) -> Annotation: ...
@traced_as(_no_annotation)
@class_like
@accelerated
def annotate(
    message: Any = None,
    color: Color = None,
    domain: Text = None,
    category: Category = None,
    payload: object = None,
) -> Any:
    """A range around a block, or around each call of what it decorates.

    .. code-block:: python

        @annotate(color="green")
        def load(shard):
            with annotate("decode", payload=shard):
                ...

    As a decorator, `message` defaults to the function's name. A coroutine is timed from its start
    to its end, a generator each time that it is resumed, and a class while it is constructed.

    `color` is a CSS name, `#rrggbb` or an integer. `domain` keeps a library's ranges apart from
    others', and `category`, a string or an integer, groups them within it. Put what changes from
    call to call in `payload`, not in the message: ranges are summed by name.
    """
    if callable(message) or isinstance(message, classmethod):
        return annotate(None, color, domain, category, payload)(message)
    style = style_of(message, color, domain, category)
    if payload is None:
        return _shared(style, message, color, domain, category)
    return Annotation(style, (message, color, domain, category, payload))


@traced_as(do_nothing)
@accelerated
def mark(
    message: Text = None,
    color: Color = "blue",
    domain: Text = None,
    category: Category = None,
    payload: object = None,
) -> None:
    """Mark a moment. The arguments are those of `annotate`."""
    _listeners.send_mark(style_of(message, color, domain, category), payload)


@traced_as(do_nothing)
@accelerated
def push_range(
    message: Text = None,
    color: Color = "blue",
    domain: Text = None,
    category: Category = None,
    payload: object = None,
) -> None:
    """Begin a range that `pop_range` ends. Prefer `annotate`, which an exception also ends."""
    style = style_of(message, color, domain, category)
    _open_ranges.open_range(style.domain, style, payload)


@traced_as(do_nothing)
@accelerated
def pop_range(domain: Text = None) -> None:
    """End the innermost range that this thread or task pushed in `domain`.

    If there is none, nothing ends, and the first such call issues a `RuntimeWarning`.
    """
    _open_ranges.pop(to_text("domain", domain))


@traced_as(do_nothing)
@accelerated
def enter(annotation: Annotation) -> Annotation | None:
    """`__enter__` for decorated functions: torch.compile cannot trace the method."""
    return annotation.__enter__()


@traced_as(do_nothing)
@accelerated
def leave(entered: Annotation | None) -> None:
    """Ends what `enter` returned, which is None if that was compiled away."""
    if entered is not None:
        entered.__exit__()


def _decorate(annotation: Annotation, func: F) -> F:
    message, *rest = annotation._arguments
    name = _decoration.name_of(func)
    if not ENABLED:
        return func
    named = annotation if message is not None else annotate(name, *rest)
    return cast(F, _decoration.wrap(func, _decoration.Timer(enter, leave, named)))


class _Inherited:
    """The base that `class Mine(annotate):` gets."""

    def __init__(
        self,
        message: Text = None,
        color: Color = None,
        domain: Text = None,
        category: Category = None,
        payload: object = None,
    ) -> None:
        self.__arguments = message, color, domain, category, payload
        self.__annotation = annotate(*self.__arguments)

    def __enter__(self) -> Self:
        enter(self.__annotation)
        return self

    def __exit__(self, *exception: object) -> None:
        leave(self.__annotation)

    def __call__(self, func: F) -> F:
        return self.__annotation(func)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.__arguments


if native:
    native.connect(
        recorder=native_api,
        enabled=ENABLED,
        tool_attached=TOOL_ATTACHED,
        profiler_module=_torch.PROFILER_MODULE,
        profiler_flag=_torch.PROFILER_FLAG,
        classmethod=classmethod,
        annotate=annotate,
        decorate=_decorate,
        make_style=Style,
        to_text=to_text,
        record_begin=_listeners.record_begin,
        open_mirrors=_listeners.open_mirrors,
        send_mark=_listeners.send_mark,
        push_and_pop=_nvtx.push_and_pop,
        current_task=_tasks.current_task,
        is_over=_tasks.is_over,
        warn_of_unmatched_pop=_open_ranges.warn_of_unmatched_pop,
    )

stand_for(annotate, type(annotate()), _Inherited)
