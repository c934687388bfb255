"""The ranges that are open on each thread and task. The twin of native/open_ranges.c."""

import itertools
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from stepscope.core import plugin
from stepscope.profiling import _listeners
from stepscope.profiling._settings import ENABLED
from stepscope.profiling._style import Style
from stepscope.profiling._tasks import current_task, is_over


class _Open(NamedTuple):
    serial: int
    """First, so that the greater of two is the newer."""
    key: object
    """What closes it: the annotation that was entered, or the domain that it was pushed in."""
    style: Style
    thread: int
    task: int
    task_reference: weakref.ref[Any] | None
    recorded: bool
    close_mirrors: _listeners.Closer | None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.serial = next(_serials)  # Unlike a thread's id, never reused.


_serials = itertools.count(1)
_thread = _Thread()
_stacks: dict[tuple[int, int], dict[int, _Open]] = {}
_has_warned = False


def open_range(key: object, style: Style, payload: object) -> None:
    task = current_task()
    number, reference = (0, None) if task is None else (id(task), weakref.ref(task))
    closer = None
    if _listeners.is_mirroring():
        closer = _listeners.open_mirrors(style, payload, task is not None)
    if recorded := _listeners.is_recording():
        _listeners.record_begin(style, payload, number)
    opened = _Open(next(_serials), key, style, _thread.serial, number, reference, recorded, closer)
    _stacks.setdefault((opened.thread, number), {})[opened.serial] = opened


def close_own(key: object) -> bool:
    """Close the innermost range that this thread and task opened with `key`, if there is one."""
    task = current_task()
    stack = _stacks.get((_thread.serial, 0 if task is None else id(task)), {})
    for opened in reversed(stack.values()):
        if opened.key == key:
            return _close(opened)
    return False


def close_stray(key: object) -> bool:
    """Close a block that ends elsewhere than it began, as a generator's can."""
    return _close_newest(key, _is_here) or _close_newest(key, lambda _: True)


def pop(domain: str) -> None:
    # A notebook may push in one cell and pop in the next, and each cell may be a task.
    if not close_own(domain) and not _close_newest(domain, _is_ownerless):
        warn_of_unmatched_pop(domain, 4)


def warn_of_unmatched_pop(domain: str, stacklevel: int = 2) -> None:
    global _has_warned
    if ENABLED and not _has_warned:
        _has_warned = True
        where = f"the domain {domain!r}" if domain else "the default domain"
        warnings.warn(
            f"pop_range() was ignored: this thread or task has no push_range() open in {where}. "
            "Later ones will be ignored in silence.",
            RuntimeWarning,
            stacklevel,
        )


def _is_here(opened: _Open) -> bool:
    return opened.thread == _thread.serial


def _is_ownerless(opened: _Open) -> bool:
    return _is_here(opened) and (opened.task_reference is None or is_over(opened.task_reference))


def _close_newest(key: object, fits: Callable[[_Open], bool]) -> bool:
    everything = [opened for stack in list(_stacks.values()) for opened in list(stack.values())]
    found = [opened for opened in everything if opened.key == key and fits(opened)]
    return bool(found) and _close(max(found))


def _close(opened: _Open) -> bool:
    stack = _stacks.get((opened.thread, opened.task), {})
    if stack.pop(opened.serial, None) is None:  # Another thread got there first.
        return False
    if not stack:
        _stacks.pop((opened.thread, opened.task), None)
    if _is_here(opened):  # From elsewhere, an end would land on the wrong thread's stack.
        if opened.recorded:
            plugin.end(opened.style.label, opened.task)
        if opened.close_mirrors:
            opened.close_mirrors()
    return True
