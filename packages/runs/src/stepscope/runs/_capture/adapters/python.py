"""Hooks on the standard library, for threads and child processes that end on their own."""

from typing import Any

from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.session import SESSIONS
from stepscope.runs._capture.wrappers import Call


def _thread_raised(call: Call) -> None:
    error = call.args[0].exc_value
    for session in SESSIONS[-1:]:
        if session.is_followed and isinstance(error, Exception):
            session.ending.write_exception(error)


def _child_ended(call: Call) -> None:
    for session in SESSIONS[-1:]:
        session.finish(call.error)


def _hook_threads(threading: Any, installer: Installer) -> None:
    installer.observe(threading, "excepthook", before=_thread_raised)


def _hook_children(process: Any, installer: Installer) -> None:
    """A child of multiprocessing has its exception caught for it, and if forked, skips atexit."""
    installer.observe(process.BaseProcess, "run", after=_child_ended)


HOOKS = [
    Hook("threading", "threads", "the exceptions of threads", _hook_threads),
    Hook("multiprocessing.process", "children", "how child processes end", _hook_children),
]
