"""Annotating every module of a model, or every method of a class, and undoing that."""

import sys
import types
from typing import TYPE_CHECKING, Any, TypeVar

from stepscope.profiling._annotations import annotate
from stepscope.profiling._settings import ENABLED
from stepscope.profiling._style import Color, Text, style_of

if TYPE_CHECKING:
    from torch.nn import Module

M = TypeVar("M", bound="Module")
C = TypeVar("C", bound=type)

# On each wrapper: its own id, and what the class had before. The id tells it from a later wrapper
# around it, to which `functools.wraps` copies this attribute.
_ORIGINAL = "_stepscope_original"


def annotate_modules(model: M, *, color: Color = None, domain: Text = "modules") -> M:
    """Give each module of a PyTorch model a range in the forward pass, and one in backward.

    A range is named by the module's path, such as ``blocks.0.attn`` or ``blocks.0.attn backward``,
    and the model's own by its class. Returns `model`, which is not changed: a copy of it has no
    ranges. A second call replaces the first, and `remove_annotations` undoes it.
    """
    if not _is_model(model):
        raise TypeError(f"annotate_modules() takes a torch.nn.Module, not {_describe(model)}")
    style_of(None, color, domain, None)
    if ENABLED:
        from stepscope.profiling._modules import forward

        forward.add(model, color, domain)
    return model


def annotate_methods(cls: C, *, color: Color = None, domain: Text = None) -> C:
    """Give each method that `cls` defines a range, under a name such as ``Attention.forward``.

    Static, class and special methods are included; properties and inherited methods are not.
    Returns `cls`, so it serves as a class decorator. A second call replaces the first, and
    `remove_annotations` undoes it.
    """
    if not isinstance(cls, type):
        raise TypeError(f"annotate_methods() takes a class, not {_describe(cls)}")
    style_of(None, color, domain, None)
    remove_annotations(cls)
    for name, member in list(vars(cls).items()):
        if ENABLED and isinstance(_function_of(member), types.FunctionType):
            wrapper = annotate(f"{cls.__qualname__}.{name}", color, domain)(member)
            setattr(_function_of(wrapper), _ORIGINAL, (id(wrapper), member))
            setattr(cls, name, wrapper)
    return cls


def remove_annotations(target: "Module | type") -> None:
    """Undo `annotate_modules` on a model, or `annotate_methods` on a class.

    Ranges that `annotate` made stay, as does a method that something else has since wrapped.
    """
    if isinstance(target, type):
        for name, member in list(vars(target).items()):
            if isinstance(function := _function_of(member), types.FunctionType):
                wrapper_id, original = vars(function).get(_ORIGINAL, (None, None))
                if wrapper_id == id(member):
                    setattr(target, name, original)
    elif _is_model(target):
        from stepscope.profiling._modules import forward

        forward.remove(target)
    else:
        raise TypeError(
            f"remove_annotations() takes a torch.nn.Module or a class, not {_describe(target)}"
        )


def _function_of(member: Any) -> Any:
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _is_model(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def _describe(value: object) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__}"
    return f"an instance of {type(value).__name__}"
