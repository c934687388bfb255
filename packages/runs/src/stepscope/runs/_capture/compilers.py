"""Keeping Stepscope's own code out of what a framework compiles.

A compiler such as torch.compile traces the Python that it meets. A hook that it traced would have
no effect, and would change the graph. The framework's adapter fills this in.
"""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

is_tracing: Callable[[], bool] = bool
"""Whether the caller is being traced. A hook then does nothing but call the original."""

ENTRY_POINTS: list[CodeType] = []
"""What the script's own calls lead to. Neither this code nor what it calls may be compiled."""


def entry_point(function: F) -> F:
    ENTRY_POINTS.append(function.__code__)
    return function
