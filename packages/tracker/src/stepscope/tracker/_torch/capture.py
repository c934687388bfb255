"""Getting torch to report to a recorder, and leaving it as it was found."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from stepscope.core import StepscopeError, get_logger
from stepscope.core.plugin import Patch, is_from_signal_handler
from stepscope.tracker._torch import internals
from stepscope.tracker._torch.compiled_calls import keep_modes_past_return
from stepscope.tracker._torch.recorder import Recorder

_running: tuple["Capture", ...] = ()
_lock = threading.RLock()
_process_wide = contextlib.ExitStack()


class Capture(internals.DispatchMode):
    """Records the calling thread from `start` to `stop`.

    Should recording itself fail, it warns, sets `failure` and lets the program run on.
    """

    supports_higher_order_operators = True

    def __init__(
        self, model: torch.nn.Module | None, check_nan: bool, keep_all: bool = True
    ) -> None:
        if not isinstance(model, torch.nn.Module | None):
            raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        super().__init__()
        self.recorder = Recorder(model, check_nan, keep_all)
        self.failure: Exception | None = None
        self.thread: int | None = None
        self.compiling_branches = False
        self._undo = contextlib.ExitStack()

    def start(self) -> None:
        _join(self)
        self.thread = threading.get_ident()
        # Autograd numbers its nodes per thread, so backward has to stay on this one.
        self._undo.enter_context(torch.autograd.set_multithreading_enabled(False))
        self._undo.callback(internals.leave, self.__enter__())
        keep_modes_past_return()

    def stop(self) -> None:
        if self.thread is None:
            return
        if not self.on_this_thread():
            raise StepscopeError("Tracking must stop on the thread that started it.")
        self.thread = None
        self._undo.close()
        keep_modes_past_return()
        _quit(self)
        self.attempt(self.recorder.finish)

    def on_this_thread(self) -> bool:
        return self.thread == threading.get_ident()

    def ignore_compile_internals(self) -> bool:
        """Torch asks this of a mode, and compiles nothing beneath one that says no."""
        return self.compiling_branches

    def module_called(self, module: torch.nn.Module, caller: FrameType) -> None:
        self.attempt(self.recorder.modules.enter, module, caller)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Recorder]:
        """The recorder, for a question of the user's. One that has failed would answer wrongly."""
        if self.failure is not None:
            raise StepscopeError(
                f"Tracking stopped early: {self.failure!r}. The graph is incomplete, so it gives "
                "no answers. The warning that was logged has the traceback."
            ) from self.failure
        with internals.no_torch_function():
            yield self.recorder

    def attempt(self, work: Callable[..., Any], *arguments: object) -> Any:
        """`work(*arguments)`, or None if recording has failed or now does."""
        if self.failure is not None:
            return None
        try:
            # A `__torch_function__` would take the tracker's questions for the program's own.
            with internals.no_torch_function():
                return work(*arguments)
        except Exception as error:
            get_logger("tracker").warning("Tracking has stopped, after an error", exc_info=True)
            if is_from_signal_handler(error):  # It is the program's, though it cut the work short.
                self.failure = StepscopeError(f"a signal handler raised {error!r}")
                raise
            self.failure = error.with_traceback(None)  # Its frames hold tensors.
            return None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.on_this_thread():
            return op(*args, **kwargs)
        if types and any(map(internals.is_wrapper, types)) and internals.schema(op):
            return NotImplemented  # The class takes over, and its plain operations come back here.
        begun = self.attempt(self.recorder.begin, op, args, kwargs, sys._getframe(1))
        result = op(*args, **kwargs)
        self.attempt(self.recorder.end, begun, result)
        return result


def _report_calls(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def reporting(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return call(module, *args, **kwargs)
        watching = [c for c in _running if c.on_this_thread() and not c.compiling_branches]
        for capture in watching:
            capture.module_called(module, sys._getframe(1))
        result = None
        try:
            result = call(module, *args, **kwargs)
            return result
        finally:
            for capture in watching:
                capture.attempt(capture.recorder.module_returned, result)

    return reporting


def _allow_compiling(environment: Callable[[], Any]) -> Callable[[], Any]:
    @contextlib.contextmanager
    def allowing() -> Iterator[None]:
        # The lock keeps other threads from changing the stance that this one will put back.
        with _lock, contextlib.ExitStack() as undo:
            if _running:
                undo.enter_context(torch.compiler.set_stance("default"))
            for capture in _running:
                if capture.on_this_thread() and not capture.compiling_branches:
                    capture.compiling_branches = True
                    undo.callback(setattr, capture, "compiling_branches", False)
            with environment():
                yield

    return allowing


_PATCHES = (
    # Global module hooks would do, but with one in place every compiled module warns.
    Patch(torch.nn.Module, "__call__", _report_calls),
    # Uncompiled, `torch.cond` and its kin give no gradient to the weights that a branch uses.
    Patch(*internals.BRANCH_COMPILATION, _allow_compiling),
)


def _join(capture: Capture) -> None:
    global _running
    with _lock:
        if not _running:
            # A compiled function that meets a dispatch mode is never compiled again.
            _process_wide.enter_context(torch.compiler.set_stance("force_eager"))
            for patch in _PATCHES:
                patch.apply()
                _process_wide.callback(patch.undo)
        _running += (capture,)


def _quit(capture: Capture) -> None:
    global _running
    with _lock:
        _running = tuple(other for other in _running if other is not capture)
        if not _running:
            _process_wide.close()


def _abandon_in_child() -> None:
    """A forked DataLoader worker would otherwise record for ever, for nobody."""
    global _running, _lock
    for capture in _running:
        capture.thread = None
        internals.leave(capture)
    _running, _lock = (), threading.RLock()
    _process_wide.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_in_child)
