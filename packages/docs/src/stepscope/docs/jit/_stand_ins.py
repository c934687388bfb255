"""What Sphinx is shown in place of wrappers: plain functions and classes. Users' objects stay."""

import functools
from collections.abc import Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

from stepscope.docs._layers import Peeler, class_as_written, is_mock
from stepscope.docs.jit._mocks import note_mocks, warn_if_lost
from stepscope.docs.jit._module_source import is_made_in


def as_documented(peeler: Peeler, owner: Any, name: str, value: object) -> object:
    """What Sphinx should see as `owner.name`: a stand-in if `value` is a wrapper, else `value`."""
    if not isinstance(owner, ModuleType | type):
        return value
    if (written := class_as_written(value)) is not value:
        return _class_named(written, owner, name)
    layers = peeler.layers(value, owner)
    if not layers and is_mock(value):
        warn_if_lost(owner, name)
    if all(isinstance(layer, FunctionType | MethodType) for layer in layers[:-1]):
        return value
    if isinstance(value, MethodType):
        return MethodType(_stand_in(layers[1:]), value.__self__)
    stand_in = _stand_in(layers)
    foreign = isinstance(owner, ModuleType) and stand_in.__module__ != owner.__name__
    if foreign and is_made_in(owner.__name__, name):
        stand_in.__module__ = owner.__name__  # Else `fast = jit(other.slow)` passes for an import.
    return stand_in


def _class_named(written: type, owner: Any, name: str) -> type:
    """Sphinx would show `Fast = jitclass(Slow)` as a mere alias, with no members."""
    makers = [module for module in (written.__module__, owner.__name__) if is_made_in(module, name)]
    if name == written.__name__ or not makers:
        return written
    members = {k: v for k, v in vars(written).items() if k not in ("__dict__", "__weakref__")}
    return type(name, written.__bases__, members | {"__module__": makers[0]})


def _stand_in(layers: Sequence[Any]) -> Any:
    function = layers[-1]
    # Sharing the code and the globals keeps `async`, and the meaning of quoted annotations.
    model = function if isinstance(function, FunctionType) else lambda: None
    stand_in = FunctionType(model.__code__, model.__globals__, closure=model.__closure__)
    functools.update_wrapper(stand_in, function)
    for attribute in ("__doc__", "__module__"):
        if text := _outermost(attribute, layers):
            setattr(stand_in, attribute, text)
    if (called := _as_called(layers)) is not function:
        vars(stand_in).pop("__signature__", None)
        vars(stand_in)["__wrapped__"] = called
    note_mocks(stand_in, layers)
    return stand_in


def _as_called(layers: Sequence[Any]) -> Any:
    """The innermost function, under only those layers that change its signature."""
    called = layers[-1]
    for layer in reversed(layers[:-1]):
        if isinstance(layer, functools.partial):
            called = functools.partial(called, *layer.args, **layer.keywords)
        elif isinstance(layer, MethodType):
            called = MethodType(called, layer.__self__)
        elif isinstance(layer, FunctionType) and "__signature__" in vars(layer):
            called = layer
    return called


def _outermost(attribute: str, layers: Sequence[Any]) -> str | None:
    """The first value that is not just a wrapper class's own.

    Libraries write on wrappers: Triton adds to docstrings, and NumPy names the public module.
    """
    of_classes = [getattr(type(layer), attribute, None) for layer in layers]
    for layer in layers[:-1]:
        text = getattr(layer, attribute, None)
        generated = is_mock(layer) or type(layer).__name__ == "ufunc"
        if isinstance(text, str) and text and text not in of_classes and not generated:
            return text
    return None
