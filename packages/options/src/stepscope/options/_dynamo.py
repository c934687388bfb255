"""Letting torch.compile enter a scope that was made outside the compiled code.

It enters any context manager that it saw being made, but takes the same object for plain data when
it comes from outside. This corrects that for one class, and never imports torch. The names are
torch's private ones: where they differ, torch behaves as it would have without this.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepscope.core.plugin import Patch
from stepscope.options._import_watch import when_imported

_BUILDER = "torch._dynamo.variables.builder"


def _entering(kind: type, wrap_user_defined: Callable[[Any, object], Any]) -> Callable[..., Any]:
    def wrap(builder: Any, value: object) -> Any:
        if issubclass(type(value), kind):
            with contextlib.suppress(AttributeError, TypeError):
                dynamo = sys.modules["torch._dynamo"]
                manager = dynamo.variables.ctx_manager.GenericContextWrappingVariable
                variable = manager(cm_obj=value, source=builder.source)
                builder.install_guards(dynamo.guards.GuardBuilder.TYPE_MATCH)
                return builder.tx.output.side_effects.track_object_existing(value, variable)
        return wrap_user_defined(builder, value)

    return wrap


def _install(kind: type, module: ModuleType) -> None:
    builder = getattr(module, "VariableBuilder", None)
    if hasattr(builder, "wrap_user_defined"):
        Patch(builder, "wrap_user_defined", functools.partial(_entering, kind)).apply()


def let_compiled_code_enter(kind: type) -> None:
    """Takes effect now, or else while torch.compile is being imported."""
    when_imported(_BUILDER, functools.partial(_install, kind))
