"""Hooks on torch's ways of saving a checkpoint."""

from typing import Any

from stepscope.runs._capture.adapters.torch.torchscript import keep_scriptable
from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._schema.boundaries import BEGIN_CHECKPOINT, END_CHECKPOINT


def _hook_save(module: Any, installer: Installer) -> None:
    installer.span(module, "save", BEGIN_CHECKPOINT, END_CHECKPOINT)


def _hook_torch_save(torch: Any, installer: Installer) -> None:
    _hook_save(torch, installer)
    keep_scriptable(torch, torch.save, installer)


HOOKS = [
    Hook("torch", "checkpoints", "torch.save", _hook_torch_save),
    Hook("torch.distributed.checkpoint", "checkpoints", "distributed checkpoints", _hook_save),
]
