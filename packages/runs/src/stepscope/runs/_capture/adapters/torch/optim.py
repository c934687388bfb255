"""Hooks on optimizers, and on the GradScaler that may stand between them and the script."""

import os
import sys
from collections.abc import Callable
from typing import Any

from stepscope.runs._capture import boundaries
from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.session import Session
from stepscope.runs._capture.wrappers import Call
from stepscope.runs._schema.boundaries import (
    BEGIN_SCALED_UPDATE,
    END_UPDATE,
    OPTIMIZER_CREATED,
)
from stepscope.runs._schema.notes import UsesScaler
from stepscope.runs._schema.variables import FIND_NAN_VARIABLE


def _nothing(optimizer: object, args: object, kwargs: object) -> None:
    """What a hook is in a graph that holds the whole update."""


def _untraced(function: Callable[..., None]) -> Callable[..., None]:
    """Dynamo cannot trace native code, so give it `_nothing` in the way of `script_if_tracing`."""
    hook = staticmethod(function)  # Unlike a builtin it takes attributes, and its call is native.
    vars(hook).update({"__script_if_tracing_wrapper": True, "__original_fn": _nothing})
    return hook


def _hook_updates(torch: Any, installer: Installer) -> None:
    module = sys.modules["torch.optim.optimizer"]
    installer.on_undo(
        module.register_optimizer_step_pre_hook(_untraced(boundaries.begin_update)).remove
    )
    installer.on_undo(
        module.register_optimizer_step_post_hook(_untraced(boundaries.end_update)).remove
    )


def _hook_scaler(torch: Any, installer: Installer) -> None:
    is_seen = False

    def scaling(call: Call) -> None:
        nonlocal is_seen  # The script may have kept the wrapper.
        if not is_seen and call.args[0].is_enabled():
            is_seen = True
            patch.undo()
            installer.when_awake(_note_scaler)

    # A scaler that skips an update calls no optimizer, and that is still a step.
    installer.span(
        torch.amp.GradScaler,
        "step",
        BEGIN_SCALED_UPDATE,
        END_UPDATE,
        "optimizer",
        in_every_step=True,
    )
    patch = installer.observe(torch.amp.GradScaler, "scale", before=scaling)


def _note_scaler(session: Session) -> None:
    if not session.training.uses_scaler:
        session.training.uses_scaler = True
        session.training.note(UsesScaler())


def _hook_creation(torch: Any, installer: Installer) -> None:
    """It is the last chance to start a NaN search before the first step's forward pass."""
    if FIND_NAN_VARIABLE in os.environ:
        installer.observe(
            torch.optim.Optimizer,
            "__init__",
            after=lambda _: boundaries.emit(OPTIMIZER_CREATED, None),
        )


HOOKS = [
    Hook("torch", "updates", "the optimizers' updates", _hook_updates),
    Hook("torch", "scaler", "the GradScaler", _hook_scaler),
    Hook("torch", "nan search", "the first step for NaNs", _hook_creation),
]
