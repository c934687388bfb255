"""Hooks on optimizers, and on the GradScaler that may stand between them and the script."""

import _thread
import os
import sys
from types import CodeType, FrameType
from typing import Any

from stepscope.runs._capture import compilers
from stepscope.runs._capture.boundaries import emit
from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.session import Session
from stepscope.runs._capture.wrappers import Call
from stepscope.runs._schema.boundaries import (
    BEGIN_INNER_UPDATE,
    BEGIN_SCALED_UPDATE,
    BEGIN_UPDATE,
    END_UPDATE,
    OPTIMIZER_CREATED,
)
from stepscope.runs._schema.notes import UsesScaler
from stepscope.runs._schema.variables import FIND_NAN_VARIABLE


class _OpenUpdate(_thread._local):
    """This thread's outermost update. They nest under a scaler, a wrapper or `super().step()`."""

    scaled: Call | None = None
    frame_id = 0
    """Of the frame that calls torch's hooks. Keeping the frame itself would keep its tensors."""
    code: CodeType | None = None


_open = _OpenUpdate()


def _is_inside_update(frame: FrameType | None) -> bool:
    """An update that raises skips torch's post hook, and shows only by leaving the stack."""
    while frame is not None and _open.frame_id:
        if id(frame) == _open.frame_id and frame.f_code is _open.code:
            return True
        frame = frame.f_back
    return False


class _UpdateHooks:
    """torch's global hooks. They run in every step, so they catch their own faults."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    @compilers.entry_point
    def before(self, optimizer: object, args: object, kwargs: object) -> None:
        if not compilers.is_tracing() and not self._guard.is_lost:
            try:
                frame = sys._getframe(1)
                if _open.scaled or (_open.frame_id and _is_inside_update(frame.f_back)):
                    emit(BEGIN_INNER_UPDATE, optimizer)
                else:
                    _open.frame_id, _open.code = id(frame), frame.f_code
                    emit(BEGIN_UPDATE, optimizer)
            except Exception as error:
                self._guard.fail(error)

    @compilers.entry_point
    def after(self, optimizer: object, args: object, kwargs: object) -> None:
        if not compilers.is_tracing() and not self._guard.is_lost:
            try:
                if id(sys._getframe(1)) == _open.frame_id:
                    _open.frame_id = 0
                    emit(END_UPDATE, optimizer)
            except Exception as error:
                self._guard.fail(error)


def _hook_updates(torch: Any, installer: Installer) -> None:
    module, hooks = sys.modules["torch.optim.optimizer"], _UpdateHooks(installer.guard)
    installer.on_undo(module.register_optimizer_step_pre_hook(hooks.before).remove)
    installer.on_undo(module.register_optimizer_step_post_hook(hooks.after).remove)


def _before_scaled_update(call: Call) -> None:
    if not _open.scaled and not (_open.frame_id and _is_inside_update(sys._getframe())):
        _open.scaled, _open.frame_id = call, 0
        emit(BEGIN_SCALED_UPDATE, None)


def _after_scaled_update(call: Call) -> None:
    if _open.scaled is call:
        _open.scaled = None
        emit(END_UPDATE, None if call.error else call.argument(1, "optimizer"))


def _hook_scaler(torch: Any, installer: Installer) -> None:
    def scaling(call: Call) -> None:
        if call.args[0].is_enabled():
            patch.undo()
            installer.when_awake(_note_scaler)

    # A scaler that skips an update calls no optimizer, and that is still a step.
    installer.observe(torch.amp.GradScaler, "step", _before_scaled_update, _after_scaled_update)
    patch = installer.observe(torch.amp.GradScaler, "scale", before=scaling)


def _note_scaler(session: Session) -> None:
    if not session.training.uses_scaler:
        session.training.uses_scaler = True
        session.training.note(UsesScaler())


def _hook_creation(torch: Any, installer: Installer) -> None:
    """It is the last chance to start a NaN search before the first step's forward pass."""
    if FIND_NAN_VARIABLE in os.environ:
        installer.observe(
            torch.optim.Optimizer, "__init__", after=lambda _: emit(OPTIMIZER_CREATED, None)
        )


HOOKS = [
    Hook("torch", "updates", "the optimizers' updates", _hook_updates),
    Hook("torch", "scaler", "the GradScaler", _hook_scaler),
    Hook("torch", "nan search", "the first step for NaNs", _hook_creation),
]
