"""The one way out of the hooks: `emit(kind, subject)` appends a boundary to the ring buffer.

That takes well under a microsecond, and runs no Python. Whenever more is needed, `emit` calls the
session's handler instead: on a thread that is not followed, for a subject that has no key yet, when
a probe is due, and when the buffer is half full.
"""

import functools
import itertools
import mmap
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stepscope.core.plugin import native_api
from stepscope.runs._capture import boundaries_twin
from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.wrappers import Function
from stepscope.runs._schema.boundaries import KEYED_KINDS, RELEASED

if TYPE_CHECKING:
    from stepscope.runs import _native as backend
else:
    try:
        if native_api is None:  # The report speaks of one recorder, so both go by core's choice.
            raise ImportError
        from stepscope.runs import _native as backend
    except ImportError:
        backend = boundaries_twin

emit = backend.emit
append = backend.append
thread_id = backend.thread_id

_KEYED_BITS = sum(1 << kind for kind in KEYED_KINDS)
_keys = itertools.count(1)


def attach(
    memory: mmap.mmap | None,
    graph_counter: Callable[[], int] | None,
    handler: Callable[[int, Any], None] | None,
) -> None:
    """With no memory, every boundary goes to the handler. With no handler either, none is kept."""
    backend.attach(memory, _KEYED_BITS, graph_counter, handler)


def key_of(subject: object) -> int:
    """A number that no other subject gets. A boundary reports when the subject is freed."""
    entry = backend.subjects.get(id(subject))
    if entry is None:
        # Python discards what a weak reference's callback raises, so the callback is native too.
        released = functools.partial(backend.release, RELEASED, id(subject))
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
    wrapper = _NativeSpan(original, *kinds, keyword, functools.partial(guard.run, on_error))
    return functools.update_wrapper(wrapper, original)


if TYPE_CHECKING or backend is not boundaries_twin:

    class _NativeSpan(backend.Span):
        """The native wrapper, with a function's attributes. Like a function, it pickles by name."""

        __qualname__: str
        __wrapped__: Function

        def __reduce__(self) -> str:
            return self.__qualname__

        def __repr__(self) -> str:
            return repr(self.__wrapped__)

    span = _native_span
else:
    span = boundaries_twin.span
