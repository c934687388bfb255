"""The one way out of the hooks: `emit(kind, subject)` appends a boundary to the ring buffer.

That runs no Python. Whenever more is needed, `emit` calls the
session's handler instead: on a thread that is not followed, for a subject that has no key yet, when
a probe is due, and when the buffer is half full.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from stepscope.core.plugin import native_api
from stepscope.runs._capture import boundaries_twin, compilers
from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.wrappers import Function

if TYPE_CHECKING:
    from stepscope.runs import _native as backend
else:
    try:
        if native_api is None:  # The report speaks of one recorder, so both go by core's choice.
            raise ImportError
        from stepscope.runs import _native as backend
    except ImportError:
        backend = boundaries_twin

attach = backend.attach
"""Takes the buffer, the graph counter and the handler. With no buffer, every boundary goes to the
handler. With no handler either, none is kept."""
emit = backend.emit
begin_update = backend.begin_update
end_update = backend.end_update
append = backend.append
thread_id = backend.thread_id

_keys = itertools.count(1)


def key_of(subject: object) -> int:
    """A number that no other subject gets. A boundary reports when the subject is freed."""
    entry = backend.subjects.get(id(subject))
    if entry is None:
        # Python discards what a weak reference's callback raises, so the callback is native too.
        released = functools.partial(backend.release, id(subject))
        entry = backend.subjects[id(subject)] = next(_keys), weakref.ref(subject, released)
    return entry[0]


def subject_of(key: int) -> Any:
    """The subject that has this key, or None if it has been freed."""
    return next((ref() for known, ref in list(backend.subjects.values()) if known == key), None)


def _native_span(
    original: Function,
    guard: Guard,
    kinds: tuple[int, int],
    keyword: str,
    on_error: Callable[[BaseException], None],
) -> Function:
    wrapper = backend.Span(original, *kinds, keyword, functools.partial(guard.run, on_error))
    return functools.update_wrapper(wrapper, original)


@compilers.entry_point
def _bind(wrapper: Function, instance: object, owner: object = None) -> Function:
    # torch.compile would not bind `self` for a native `__get__`, and cannot make a MethodType.
    if instance is None:
        return wrapper
    return (functools.partial if compilers.is_tracing() else MethodType)(wrapper, instance)


def _attribute_of_original(wrapper: Function, name: str) -> object:
    """Such as `__code__`, by which `inspect` knows a function."""
    return getattr(vars(wrapper).get("__wrapped__"), name)


def _pass_for_a_function(span_type: Any) -> None:
    """Like a function, the native wrapper binds as a method, and pickles by its name."""
    span_type.__get__ = _bind
    span_type.__getattr__ = _attribute_of_original
    span_type.__reduce__ = lambda wrapper: wrapper.__qualname__
    span_type.__repr__ = lambda wrapper: repr(wrapper.__wrapped__)


if TYPE_CHECKING or backend is not boundaries_twin:
    _pass_for_a_function(backend.Span)
    span = _native_span
else:
    span = boundaries_twin.span
