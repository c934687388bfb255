"""The Python twin of the native module, for machines where that was not built."""

import _thread
import mmap
import os
import time
import weakref
from collections.abc import Callable
from typing import Any

from stepscope.core.plugin import is_from_signal_handler
from stepscope.runs._capture.compilers import entry_point
from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.wrappers import Call, Function, observed
from stepscope.runs._schema.boundaries import (
    APPENDED,
    CAPACITY,
    FIRST_DUE,
    HEADER_SIZE,
    SAVED,
    SLOT,
    THREAD,
)

subjects: dict[int, tuple[int, weakref.ref[Any]]] = {}
thread_id = _thread.get_ident


class _Attachment:
    """The arguments of `attach`, and the process that gave them."""

    def __init__(
        self,
        memory: mmap.mmap | None,
        keyed_kinds: int,
        graph_counter: Callable[[], int] | None,
        handler: Callable[[int, Any], None] | None,
    ) -> None:
        self.memory, self.words = memory, memory and memoryview(memory).cast("q")
        self.keyed_kinds, self.graph_counter, self.handler = keyed_kinds, graph_counter, handler
        self.pid = os.getpid()


class _ThreadState(_thread._local):
    """The call whose span is open on this thread."""

    span: Call | None = None


_attached = _Attachment(None, 0, None, None)
_thread_state = _ThreadState()


def attach(
    memory: mmap.mmap | None,
    keyed_kinds: int,
    graph_counter: Callable[[], int] | None,
    handler: Callable[[int, Any], None] | None,
    /,
) -> None:
    global _attached
    if _attached.pid != os.getpid():  # It may never return from the span that it was forked in.
        _thread_state.span = None
    _attached = _Attachment(memory, keyed_kinds, graph_counter, handler)


def append(kind: int, key: int, graph: int, /) -> int:
    now, memory, words = time.monotonic_ns(), _attached.memory, _attached.words
    if memory and words and _attached.pid == os.getpid():  # A child shares its parent's mapping.
        slot = SLOT.pack(kind, key, now, graph)
        # Other threads and signal handlers run only around calls, and these lines make none.
        start = HEADER_SIZE + words[APPENDED] % CAPACITY * SLOT.size
        memory[start : start + SLOT.size] = slot
        words[APPENDED] += 1
    return now


def _append_unattended(kind: int, subject: object) -> bool:
    words, counter, key = _attached.words, _attached.graph_counter, 0
    if not words or words[THREAD] != thread_id() or words[APPENDED] - words[SAVED] >= CAPACITY // 2:
        return False
    if time.monotonic_ns() >= words[FIRST_DUE + kind]:
        return False
    if _attached.keyed_kinds >> kind & 1 and subject is not None:
        if id(subject) not in subjects:
            return False
        key = subjects[id(subject)][0]
    try:
        graph = counter() if counter else 0
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        return False  # The handler meets the same error, and knows what to do about it.
    append(kind, key, graph)
    return True


@entry_point
def emit(kind: int, subject: object, /) -> None:
    if not _append_unattended(kind, subject) and _attached.handler:
        _attached.handler(kind, subject)


@entry_point
def release(kind: int, subject_id: int, reference: object, /) -> None:
    if entry := subjects.pop(subject_id, None):
        append(kind, entry[0], 0)


def span(
    original: Function,
    guard: Guard,
    kinds: tuple[int, int],
    keyword: str,
    on_error: Callable[[BaseException], None],
) -> Function:
    def before(call: Call) -> None:
        if _thread_state.span is None:
            _thread_state.span = call
            emit(kinds[0], call.argument(0, keyword))

    def after(call: Call) -> None:
        if _thread_state.span is call:
            _thread_state.span = None
            if call.error is None:
                emit(kinds[1], call.result)
            else:
                on_error(call.error)

    return observed(original, guard, before, after)
