"""Letting torch.compile enter a scope that was made outside the compiled code.

It enters any context manager that it saw being made, but takes the same object for plain data when
it comes from outside. This corrects that for one class, and never imports torch. The names are
torch's private ones: where they differ, torch behaves as it would have without this.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from stepscope.core.plugin import Patch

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


class _Lookout:
    """An import finder that finds nothing. Each import only gives it a chance to look."""

    def __init__(self, kind: type) -> None:
        self._kind, self.done = kind, False

    def find_spec(self, *_: object, **__: object) -> None:
        # It stays in the list when done, as leaving would make this import skip the next finder.
        if not self.done:
            builder = getattr(sys.modules.get(_BUILDER), "VariableBuilder", None)
            if hasattr(builder, "wrap_user_defined"):
                self.done = True
                wrap = functools.partial(_entering, self._kind)
                Patch(builder, "wrap_user_defined", wrap).apply()


@functools.cache
def let_compiled_code_enter(kind: type) -> None:
    """Takes effect now, or else while torch.compile is being imported. Later calls do nothing."""
    lookout = _Lookout(kind)
    lookout.find_spec()
    if not lookout.done:
        sys.meta_path.insert(0, lookout)
