"""asyncio's tasks, seen without importing asyncio."""

import sys
import weakref
from typing import Any


def current_task() -> Any:
    """The running task, or None."""
    asyncio: Any = sys.modules.get("asyncio")
    if not hasattr(asyncio, "current_task"):  # It is not imported, or only half.
        return None
    loop = asyncio._get_running_loop()
    return None if loop is None else asyncio.current_task(loop)


def is_over(reference: weakref.ref[Any]) -> bool:
    task = reference()
    return task is None or bool(task.done())
