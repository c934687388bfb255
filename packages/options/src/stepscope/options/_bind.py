"""Carrying the options in force to another thread, process or time."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from stepscope.options._decoration import cover
from stepscope.options._layers import Snapshot
from stepscope.options._stack import push

P = ParamSpec("P")
R = TypeVar("R")


class _Bound:
    def __init__(self, function: Callable[..., Any], snapshot: Snapshot, keep: bool) -> None:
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


def bind(fn: Callable[P, R], *, keep: bool = False) -> Callable[P, R]:
    """`fn`, made to run under the options that are in force now, wherever it is called::

        with OptionsScope(serial_factor=4):
            results = pool.map(bind(work), items)

    The result pickles if `fn` and the overriding values do. With `keep`, the overrides stay in
    force in the calling thread afterwards: use it for a DataLoader's `worker_init_fn` or a
    pool's `initializer`.
    """
    if not callable(fn):
        raise TypeError(f"bind takes a function, not {fn!r}")
    return _Bound(fn, Snapshot.take(), keep)
