"""Hooks on Hugging Face's transformers."""

from typing import Any

from stepscope.runs._capture.adapters.torch.modes import entered_eval_mode
from stepscope.runs._capture.patching import Hook, Installer


def _hook_eval(module: Any, installer: Installer) -> None:
    """Its `eval()` calls `train(False)`, and never torch's `eval()`."""
    installer.observe(module.PreTrainedModel, "eval", after=entered_eval_mode)


HOOKS = [
    Hook("transformers.modeling_utils", "eval mode", "a transformers model's eval mode", _hook_eval)
]
