"""Hooks on the standard library, for how threads and processes end."""

from typing import Any

from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.probes.fatal_signals import forget_faulthandler
from stepscope.runs._capture.session import SESSIONS
from stepscope.runs._capture.wrappers import Call


def _thread_raised(call: Call) -> None:
    error, thread = call.args[0].exc_value, call.args[0].thread
    for session in SESSIONS[-1:] if isinstance(error, Exception) else ():
        if session.is_followed:
            session.ending.write_exception(error)
        elif session.is_awake:
            session.ending.write_thread_death(getattr(thread, "name", ""), error)


def _exiting(call: Call) -> None:
    for session in SESSIONS[-1:]:
        if session.is_awake:
            session.ending.saw_exit()


def _child_ended(call: Call) -> None:
    for session in SESSIONS[-1:]:
        session.finish(call.error)


def _hook_threads(threading: Any, installer: Installer) -> None:
    installer.observe(threading, "excepthook", before=_thread_raised)


def _hook_exit(sys: Any, installer: Installer) -> None:
    """By the time that exit handlers run, the SystemExit and its line are gone."""
    installer.observe(sys, "exit", before=_exiting)


def _hook_faulthandler(faulthandler: Any, installer: Installer) -> None:
    installer.observe(faulthandler, "enable", after=lambda _: forget_faulthandler())


def _hook_children(process: Any, installer: Installer) -> None:
    """A child of multiprocessing has its exception caught for it, and if forked, skips atexit."""
    installer.observe(process.BaseProcess, "run", after=_child_ended)


HOOKS = [
    Hook("sys", "exits", "the line of an exit", _hook_exit),
    Hook("faulthandler", "fatal signals", "the script's use of faulthandler", _hook_faulthandler),
    Hook("threading", "threads", "the exceptions of threads", _hook_threads),
    Hook("multiprocessing.process", "children", "how child processes end", _hook_children),
]
