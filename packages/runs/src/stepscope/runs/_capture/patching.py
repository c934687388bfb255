"""Installing hooks as the script imports each library. Each is installed, and fails, alone."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import wrapt

from stepscope.core.plugin import Patch
from stepscope.runs._capture import boundaries
from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.session import SESSIONS, WAKE_CALLBACKS, Session
from stepscope.runs._capture.wrappers import Function, Observer, observed
from stepscope.runs._schema.boundaries import END_FETCH, END_OF_DATA
from stepscope.runs._schema.notes import Lost


class Hook(NamedTuple):
    """One thing to watch in one library. `name` and `description` are those of its `Guard`."""

    module: str
    name: str
    description: str
    install: Callable[[Any, "Installer"], object]
    """Called with the module, once the script has imported it."""


class Installer:
    """Makes one hook's changes to its library, and can undo them all."""

    def __init__(self, hook: Hook) -> None:
        self.guard = Guard(hook.name, hook.description, self._report_loss)
        self._undo: list[Callable[[], object]] = []

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()

    def when_awake(self, callback: Callable[[Session], object]) -> None:
        """Call `callback` for each session that is awake or wakes later, in forked children too."""
        self._tell_sessions(functools.partial(self.guard.run, callback))

    def observe(
        self,
        owner: object,
        name: str,
        before: Observer | None = None,
        after: Observer | None = None,
    ) -> Patch:
        """Call `before` and `after` around each call of `owner.name`."""
        return self._wrap(owner, name, lambda call: observed(call, self.guard, before, after))

    def span(
        self,
        owner: object,
        name: str,
        begin: int,
        end: int,
        keyword: str = "self",
        *,
        in_every_step: bool = False,
    ) -> None:
        """Report each call of `owner.name` as a span.

        `keyword` names its first parameter, which is the subject of `begin`. Its result is the
        subject of `end`. For a scaler's update, the subject of both is the second parameter. With
        `in_every_step` the wrapper is faster, but `inspect.isfunction` is false of it.
        """
        failed = functools.partial(_end_failed_span, end)

        def wrap(original: Function) -> Function:
            span = boundaries.span(original, self.guard, (begin, end), keyword, failed)
            if in_every_step:
                return span
            return functools.update_wrapper(observed(span, self.guard), original)

        self._wrap(owner, name, wrap)

    def _wrap(self, owner: object, name: str, wrap: Callable[[Function], Function]) -> Patch:
        original = getattr(owner, name)
        patch = Patch(owner, name, wrap)
        patch.apply()
        self.on_undo(patch.undo)
        # Pickle finds a function by the module that defines it, and must find the same one there.
        home, own_name = inspect.getmodule(original), getattr(original, "__name__", name)
        is_alias = isinstance(owner, ModuleType) and home is not owner
        if is_alias and getattr(home, own_name, None) is original:
            self._wrap(home, own_name, lambda _: getattr(owner, name))
        return patch

    def _tell_sessions(self, callback: Callable[[Session], object]) -> None:
        WAKE_CALLBACKS.append(callback)
        self.on_undo(lambda: WAKE_CALLBACKS.remove(callback))
        for session in SESSIONS:
            if session.is_awake:
                callback(session)

    def _report_loss(self, lost: Lost) -> None:
        self._tell_sessions(lambda session: session.report_loss(lost))
        for session in SESSIONS[-1:]:
            if not session.is_awake:  # A loader's worker never wakes.
                session.training.note(lost)


def _end_failed_span(end: int, error: BaseException) -> None:
    if end == END_FETCH and type(error) is StopIteration:
        end = END_OF_DATA
    else:
        for session in SESSIONS[-1:]:
            if session.is_followed:
                session.ending.saw(error)
    boundaries.emit(end, None)


_wanted: Sequence[Hook] = ()
_installers: list[Installer] = []
_awaited: set[str] = set()  # wrapt cannot withdraw a callback, so each is registered only once.


def install(hooks: Sequence[Hook]) -> Callable[[], None]:
    """Hook what has been imported, and the rest as it is. Returns the function that undoes it."""
    global _wanted
    _wanted = hooks
    for name in dict.fromkeys(hook.module for hook in hooks):
        if name not in _awaited:
            _awaited.add(name)
            wrapt.register_post_import_hook(functools.partial(_on_import, name), name)
    return _uninstall


def _on_import(name: str, module: Any) -> None:
    _awaited.discard(name)
    for hook in _wanted:
        if hook.module == name:
            _installers.append(installer := Installer(hook))
            try:
                hook.install(module, installer)
            except Exception as error:  # Raising would fail the script's own import.
                installer.undo()
                installer.guard.fail(error)


def _uninstall() -> None:
    global _wanted
    _wanted = ()
    while _installers:
        _installers.pop().undo()
