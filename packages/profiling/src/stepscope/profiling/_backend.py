"""Puts the native twins of the hot functions in their place, where they were built."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

from stepscope.core.plugin import native_api
from stepscope.profiling._settings import PURE_PYTHON

F = TypeVar("F", bound=Callable[..., Any])


def _load() -> ModuleType | None:
    if PURE_PYTHON or native_api is None:
        return None
    try:
        return importlib.import_module("stepscope.profiling._native")
    except ImportError:
        return None


native = _load()


def accelerated(function: F) -> F:
    """The native function of the same name, with this one's signature and docstring."""
    if native is None:
        return function
    return cast(F, functools.update_wrapper(getattr(native, function.__name__), function))
