"""Replacing one module's `forward` so that copies, wrappers and undoing all work."""

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Self, cast

from torch import nn

_ATTRIBUTE = "_stepscope_forward"


def replacement_of(module: nn.Module) -> "Replacement | None":
    replacement: Replacement | None = module.__dict__.get(_ATTRIBUTE)
    return replacement


class Replacement:
    """A module's `forward`, set on the instance. Subclasses define `run`.

    It is an object, because a method that is not on the class does not survive pickling. It has a
    method's attributes, because libraries read its signature and wrap its `__func__`.
    """

    __name__ = "forward"

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.previous: Callable[..., Any] | None = module.__dict__.get("forward")
        self.active = True

    @classmethod
    def install(cls, module: nn.Module) -> Self:
        """Replace the `forward` of `module`, unless that has been done."""
        replacement = replacement_of(module)
        if replacement is None:
            replacement = cls(module)
            setattr(module, _ATTRIBUTE, replacement)
            module.forward = replacement
        replacement.active = True
        return cast(Self, replacement)

    def remove(self) -> None:
        # If a library has since wrapped this, it stays, and passes calls through.
        self.active = False
        attributes = vars(self.module)
        if attributes.get("forward") is self:
            del attributes["forward"], attributes[_ATTRIBUTE]
            if self.previous is not None:
                attributes["forward"] = self.previous

    def original(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.previous is not None:
            return self.previous(*args, **kwargs)
        return type(self.module).forward(self.module, *args, **kwargs)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(args, kwargs) if self.active else self.original(*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        forward = self.previous or MethodType(type(self.module).forward, self.module)
        return inspect.signature(forward)

    @property
    def __self__(self) -> nn.Module:
        return self.module

    @property
    def __func__(self) -> Callable[..., Any]:
        # It holds no module, so a wrapper around it serves a deep copy of the module too.
        def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(module, _ATTRIBUTE)(*args, **kwargs)

        forward.__signature__ = inspect.signature(type(self.module).forward)  # type: ignore[attr-defined]
        return forward
