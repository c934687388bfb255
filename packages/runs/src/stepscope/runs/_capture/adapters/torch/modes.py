"""Hooks on `eval()` and `train()`, which mark a validation that has no loader."""

from typing import Any

from stepscope.core.plugin import Patch
from stepscope.runs._capture import boundaries
from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.wrappers import Call
from stepscope.runs._schema.boundaries import EVAL_MODE, TRAIN_MODE

# train() recurses through every submodule, and some loops call it each step. So it is wrapped only
# from an eval() to the next train().
_train_patches: list[Patch] = []


def entered_eval_mode(call: Call) -> None:
    for patch in _train_patches:
        boundaries.emit(EVAL_MODE, None)
        patch.apply()


def _changing_mode(call: Call) -> None:
    if call.argument(1, "mode", True):
        for patch in _train_patches:
            patch.undo()
            boundaries.emit(TRAIN_MODE, None)


def _hook_modes(torch: Any, installer: Installer) -> None:
    patch = installer.observe(torch.nn.Module, "train", before=_changing_mode)
    patch.undo()
    _train_patches.append(patch)
    installer.on_undo(_train_patches.clear)
    installer.observe(torch.nn.Module, "eval", after=entered_eval_mode)


HOOKS = [Hook("torch", "eval mode", "eval mode", _hook_modes)]
