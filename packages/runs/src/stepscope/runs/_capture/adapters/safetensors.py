"""Hooks on safetensors."""

from typing import Any

from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._schema.boundaries import BEGIN_CHECKPOINT, END_CHECKPOINT


def _hook_saving(module: Any, installer: Installer) -> None:
    installer.span(module, "save_file", BEGIN_CHECKPOINT, END_CHECKPOINT)


HOOKS = [Hook("safetensors.torch", "checkpoints", "the saving of safetensors files", _hook_saving)]
