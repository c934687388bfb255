"""Making torch's own checkpoint recompute under the options of its forward pass.

torch recomputes during backward, when the forward pass's scopes may be closed and others open. A
function that read other values then would give wrong gradients in silence. torch has no hook for a
checkpoint that someone else called, but each kind stores the function to recompute in an attribute.
A descriptor on that attribute stores the options with it. Reading an option costs nothing extra.

The classes and attributes are torch's private ones.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepscope.core import get_logger
from stepscope.options._import_watch import when_imported
from stepscope.options._layers import Snapshot


def _run_under(options: Snapshot, function: Callable[..., Any], /, *args: Any) -> Any:
    with options:
        return function(*args)


class _WithOptions:
    """An attribute that holds a function, and gives it back bound to the options it was set in."""

    def __init__(self, name: str, initial: Snapshot) -> None:
        self._name, self._initial = name, initial

    def __set__(self, holder: object, function: Callable[..., Any]) -> None:
        vars(holder).update({self._name: function, "_stepscope_options": Snapshot.take()})

    def __get__(self, holder: object, kind: type | None = None) -> Any:
        if holder is None:
            return self
        # A checkpoint with no options of its own ran before any option was changed.
        options = vars(holder).get("_stepscope_options", self._initial)
        return functools.partial(_run_under, options, vars(holder)[self._name])


def _install(initial: Snapshot, checkpoint: ModuleType) -> None:
    try:
        frame, function = checkpoint._CheckpointFrame, checkpoint.CheckpointFunction
        holders = {"recompute_fn": frame, "run_function": function._backward_cls}
        found = "recompute_fn" in frame.__init__.__code__.co_names
    except AttributeError:
        found = False
    if not found:
        get_logger("options").warning(
            "This version of torch's checkpoint cannot be made to remember options. Use "
            "stepscope.options.nn.checkpoint, or call backward in the scope of the forward pass."
        )
        return
    for name, holder in holders.items():
        setattr(holder, name, _WithOptions(name, initial))


@functools.cache
def keep_options_in_checkpoints() -> None:
    """Must be called before any option first changes. Later calls do nothing."""
    when_imported("torch.utils.checkpoint", functools.partial(_install, Snapshot.take()))
