"""Starting and stopping sessions, with the hooks that feed them, and carrying them over a fork."""

import os
from collections.abc import Callable

from stepscope.core.plugin import current_journal, provide_context
from stepscope.runs._capture import patching
from stepscope.runs._capture.adapters.registry import HOOKS
from stepscope.runs._capture.compilers import entry_point
from stepscope.runs._capture.session import SESSIONS, Session

_undo: list[Callable[[], None]] = []


@entry_point
def _step_in_progress() -> int | None:
    for session in SESSIONS[-1:]:
        progress = session.training.progress()
        return progress.step if progress.has_started else None
    return None


def start() -> Session:
    """Start a dormant session for the innermost recording."""
    journal = current_journal()
    assert journal is not None
    if not SESSIONS:
        _undo.append(patching.install(HOOKS))
        _undo.append(provide_context("step", _step_in_progress))
    SESSIONS.append(session := Session(journal))
    session.resume()
    return session


def pause() -> None:
    """Have the current session write out what it has, before another recording begins."""
    for session in SESSIONS[-1:]:
        session.pause()


def resume() -> None:
    for session in SESSIONS[-1:]:
        session.resume()


def stop(error: BaseException | None) -> None:
    """Finish the current session. `error` is the exception that ends its work, if any."""
    try:
        for session in SESSIONS[-1:]:
            session.finish(error)
    finally:
        del SESSIONS[-1:]
        while _undo and not SESSIONS:
            _undo.pop()()


def _restart_in_child() -> None:
    if SESSIONS and (journal := current_journal()):
        SESSIONS[:] = [Session(journal)]
        resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
