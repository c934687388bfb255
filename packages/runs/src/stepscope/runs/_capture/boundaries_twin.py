"""The Python twin of the native module, for machines where that was not built."""

import _thread
import mmap
import os
import sys
import time
import weakref
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from stepscope.core.plugin import is_from_signal_handler
from stepscope.runs._capture.compilers import entry_point
from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.wrappers import Call, Function, observed
from stepscope.runs._schema import boundaries as layout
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
        graph_counter: Callable[[], int] | None,
        handler: Callable[[int, Any], None] | None,
    ) -> None:
        self.memory, self.words = memory, memory and memoryview(memory).cast("q")
        self.graph_counter, self.handler = graph_counter, handler
        self.pid = os.getpid()
        self.last_graph, self.follows_fetch = 0, False


class _ThreadState(_thread._local):
    """What is open on this thread: a span, a scaler's update, and an optimizer's."""

    span: Call | None = None
    scaled: Call | None = None
    update: tuple[int, CodeType] | None = None
    """The id and code of the hooks' caller. Keeping that frame itself would keep its tensors."""


_attached = _Attachment(None, None, None)
_thread_state = _ThreadState()


def attach(
    memory: mmap.mmap | None,
    graph_counter: Callable[[], int] | None,
    handler: Callable[[int, Any], None] | None,
    /,
) -> None:
    global _attached
    if _attached.pid != os.getpid():  # It may never return from the span that it was forked in.
        _thread_state.span = None
    _attached = _Attachment(memory, graph_counter, handler)


def append(kind: int, key: int, graph: int, /) -> int:
    now, memory, words = time.monotonic_ns(), _attached.memory, _attached.words
    if memory and words and _attached.pid == os.getpid():  # A child shares its parent's mapping.
        slot = SLOT.pack(kind, key, now, graph)
        # Other threads and signal handlers run only around calls, and these lines make none.
        start = HEADER_SIZE + words[APPENDED] % CAPACITY * SLOT.size
        memory[start : start + SLOT.size] = slot
        words[APPENDED] += 1
        if kind not in (layout.RELEASED, layout.WAITED_FOR_CORE):
            _attached.last_graph, _attached.follows_fetch = graph, kind in layout.FETCH_ENDS
    return now


def _append_unattended(kind: int, subject: object) -> bool:
    words, counter, key = _attached.words, _attached.graph_counter, 0
    if not words or words[THREAD] != thread_id() or words[APPENDED] - words[SAVED] >= CAPACITY // 2:
        return False
    if time.monotonic_ns() >= words[FIRST_DUE + kind]:
        return False
    if kind in layout.KEYED_KINDS and subject is not None:
        if id(subject) not in subjects:
            return False
        key = subjects[id(subject)][0]
    try:
        is_read = kind == layout.BEGIN_BACKWARD or _attached.follows_fetch
        graph = counter() if counter and is_read else _attached.last_graph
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
def release(subject_id: int, reference: object, /) -> None:
    if entry := subjects.pop(subject_id, None):
        append(layout.RELEASED, entry[0], 0)


def _is_inside_update(frame: FrameType | None) -> bool:
    """An update that raises skips its second hook, and shows only by leaving the stack."""
    if _thread_state.scaled:
        return True
    while frame is not None and _thread_state.update:
        if (id(frame), frame.f_code) == _thread_state.update:
            return True
        frame = frame.f_back
    _thread_state.update = None
    return False


@entry_point
def begin_update(optimizer: object, /, *_: object) -> None:
    frame = sys._getframe(1)
    if _is_inside_update(frame.f_back):
        emit(layout.BEGIN_INNER_UPDATE, optimizer)
    else:
        _thread_state.update = id(frame), frame.f_code
        emit(layout.BEGIN_UPDATE, optimizer)


@entry_point
def end_update(optimizer: object, /, *_: object) -> None:
    frame = sys._getframe(1)
    if (id(frame), frame.f_code) == _thread_state.update:
        _thread_state.update = None
        emit(layout.END_UPDATE, optimizer)


def span(
    original: Function,
    guard: Guard,
    kinds: tuple[int, int],
    keyword: str,
    on_error: Callable[[BaseException], None],
) -> Function:
    is_update = kinds[0] == layout.BEGIN_SCALED_UPDATE
    slot = "scaled" if is_update else "span"

    def before(call: Call) -> None:
        if not (_is_inside_update(sys._getframe()) if is_update else _thread_state.span):
            setattr(_thread_state, slot, call)
            emit(kinds[0], call.argument(is_update, keyword))

    def after(call: Call) -> None:
        if getattr(_thread_state, slot) is call:
            setattr(_thread_state, slot, None)
            if call.error is not None:
                on_error(call.error)
            else:
                emit(kinds[1], call.argument(1, keyword) if is_update else call.result)

    return observed(original, guard, before, after)
