"""The plain functions that Sphinx is shown in place of wrappers. Users' objects are left alone."""

import functools
from collections.abc import Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

from sphinx.errors import PycodeError
from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging

from stepscope.docs._layers import Peeler, is_mock

logger = logging.getLogger(__name__)

_MOCKED = "_stepscope_mocked"


def as_documented(peeler: Peeler, owner: Any, name: str, value: object) -> object:
    """What Sphinx should see as `owner.name`: a stand-in if `value` is a wrapper, else `value`."""
    if not isinstance(owner, ModuleType | type):
        return value
    layers = peeler.layers(value, owner)
    if not layers and is_mock(value):
        _warn_if_lost(owner, name)
    if all(isinstance(layer, FunctionType | MethodType) for layer in layers[:-1]):
        return value
    if isinstance(value, MethodType):
        return MethodType(_stand_in(layers[1:]), value.__self__)
    stand_in = _stand_in(layers)
    if isinstance(owner, ModuleType) and stand_in.__module__ != owner.__name__:
        # `fast = jit(other.slow)` makes a member of this module, which an import would not.
        source = analyzed(owner.__name__)
        if source and name in source.tagorder:
            stand_in.__module__ = owner.__name__
    return stand_in


def analyzed(module: str) -> ModuleAnalyzer | None:
    """Sphinx's cached reading of a module's source, if it has any."""
    try:
        analyzer = ModuleAnalyzer.for_module(module)
        analyzer.analyze()
    except PycodeError:
        return None
    return analyzer


def warn_if_mocked(name: str, documented: object) -> None:
    """Warn of a kernel that Sphinx alone would have lost under a stack of mocked decorators."""
    if isinstance(documented, FunctionType) and (package := vars(documented).get(_MOCKED)):
        _warn(
            f"the kernel {name} is lost to the mocked import {package}, "
            "so only its bare function is shown"
        )


def _stand_in(layers: Sequence[Any]) -> Any:
    function = layers[-1]
    # Sharing the code and the globals keeps `async`, and the meaning of quoted annotations.
    model = function if isinstance(function, FunctionType) else lambda: None
    stand_in = FunctionType(model.__code__, model.__globals__, closure=model.__closure__)
    functools.update_wrapper(stand_in, function)
    stand_in.__doc__ = _docstring(layers)
    if (called := _as_called(layers)) is not function:
        vars(stand_in).pop("__signature__", None)
        vars(stand_in)["__wrapped__"] = called
    mocks = [layer for layer in layers if is_mock(layer)]
    if mocks and len(layers) > 2:
        vars(stand_in)[_MOCKED] = repr(mocks[0]).partition(".")[0]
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


def _docstring(layers: Sequence[Any]) -> str | None:
    """The outermost that is not a wrapper class's own. Triton writes some on the wrapper."""
    about_classes = [type(layer).__doc__ for layer in layers]
    for layer in layers:
        text = layer.__doc__
        generated = type(layer).__name__ == "ufunc"
        if isinstance(text, str) and text and text not in about_classes and not generated:
            return text
    return None


def _warn_if_lost(owner: Any, name: str) -> None:
    if isinstance(owner, type):
        module, path = owner.__module__, f"{owner.__qualname__}.{name}"
    else:
        module, path = owner.__name__, name
    if name.startswith("_") or is_mock(owner):
        return
    source = analyzed(module)
    if source and path in source.tags and source.tags[path][0] == "def":
        _warn(f"the kernel {module}.{path} is lost to a mocked import, and cannot be documented")


def _warn(loss: str) -> None:
    logger.warning(
        f"{loss}. Take its package out of autodoc_mock_imports: "
        "triton, for one, imports without a GPU.",
        type="stepscope",
        subtype="mocked",
        once=True,
    )
