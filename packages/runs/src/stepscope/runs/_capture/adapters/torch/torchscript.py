"""Keeping wrapped functions usable in TorchScript."""

from typing import Any

from stepscope.runs._capture.patching import Installer


def keep_scriptable(torch: Any, wrapper: Any, installer: Installer) -> None:
    """TorchScript knows its built-in functions by their ids."""
    builtins = torch.jit._builtins._get_builtin_table()
    if operator := builtins.get(id(wrapper.__wrapped__)):
        builtins[id(wrapper)] = operator
        installer.on_undo(lambda: builtins.pop(id(wrapper)))
