"""Carrying the options in force to another thread, process or time."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeAlias, TypeVar, overload

from stepscope.options._decoration import cover
from stepscope.options._layers import Snapshot
from stepscope.options._recomputation import keep_options_in_checkpoints
from stepscope.options._stack import push

P = ParamSpec("P")
R = TypeVar("R")
# What joblib's `delayed(function)(*args, **kwargs)` returns.
Task: TypeAlias = tuple[Callable[..., Any], Any, Any]


class _Bound:
    def __init__(self, function: Callable[..., Any], snapshot: Snapshot, keep: bool) -> None:
        keep_options_in_checkpoints()  # A worker may get its first options from here.
        functools.update_wrapper(self, function, updated=())
        self._function, self._snapshot, self._keep = function, snapshot, keep
        self._covered = cover(lambda: snapshot, function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._keep:
            return self._covered(*args, **kwargs)
        push(self._snapshot.without_defaults())
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        return _Bound, (self._function, self._snapshot, self._keep)


def _bind_each(tasks: Iterable[Task], keep: bool) -> Iterator[Task]:
    for task in tasks:
        if not (isinstance(task, tuple) and len(task) == 3 and callable(task[0])):
            raise TypeError(
                f"bind takes a function, or tasks such as delayed(work)(item), but got {task!r} "
                "as a task"
            )
        yield bind(task[0], keep=keep), task[1], task[2]


@overload
def bind(fn: Callable[P, R], *, keep: bool = False) -> Callable[P, R]: ...


@overload
def bind(fn: Iterable[Task], *, keep: bool = False) -> Iterator[Task]: ...


def bind(fn: Callable[..., Any] | Iterable[Task], *, keep: bool = False) -> Any:
    """`fn`, made to run under the options that are in force now, wherever it is called::

        with OptionsScope(serial_factor=4):
            results = pool.map(bind(work), items)

    The result pickles if `fn` and the overriding values do. With `keep`, the overrides stay in
    force in the calling thread afterwards: use it for a DataLoader's `worker_init_fn` or a
    pool's `initializer`.

    joblib draws most tasks from a generator in a thread of its own, where no scope is open. So
    bind the generator, and each of its tasks is both drawn and run under the options::

        Parallel(4)(bind(delayed(work)(item) for item in items))
    """
    if callable(fn):
        return _Bound(fn, Snapshot.take(), keep)
    if isinstance(fn, Iterable) and not isinstance(fn, str):
        return bind(_bind_each)(fn, keep)
    raise TypeError(f"bind takes a function, or an iterable of joblib's tasks, not {fn!r}")
