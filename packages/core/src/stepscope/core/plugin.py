"""The API through which Stepscope's packages meet: rank, console, context and events."""

from stepscope.core._console import guard_console
from stepscope.core._context import context, provide_context
from stepscope.core._patch import Patch
from stepscope.core._placement import rank, world_size
from stepscope.core._user_code import is_user_file

__all__ = ["Patch", "context", "guard_console", "is_user_file", "provide_context", "rank", "world_size"]
