"""Starting and stopping recordings, and carrying them into child processes."""

import atexit
import contextlib
import os
from collections.abc import Iterator, Sequence

from stepscope.core._logging.capture import start_capturing_logs, stop_capturing_logs
from stepscope.core._writing.directory import Job, create_recording
from stepscope.core._writing.journal import Journal
from stepscope.core._writing.session import Session

RECORDING_VARIABLE = "STEPSCOPE_RECORDING"

_sessions: list[Session] = []  # Events go to the last.


def _push(session: Session) -> None:
    if _sessions:
        _sessions[-1].pause()
    _sessions.append(session)
    session.resume()
    start_capturing_logs()
    os.environ[RECORDING_VARIABLE] = session.directory


def _remove(directory: str) -> None:
    for session in [session for session in _sessions if session.directory == directory]:
        was_last = session is _sessions[-1]
        _sessions.remove(session)
        session.close()
        if not _sessions:
            stop_capturing_logs()
            os.environ.pop(RECORDING_VARIABLE, None)
        elif was_last:
            _sessions[-1].resume()
            os.environ[RECORDING_VARIABLE] = _sessions[-1].directory


@contextlib.contextmanager
def _joined(directory: str) -> Iterator[Journal]:
    _push(session := Session(directory))
    try:
        yield session.journal
    finally:
        _remove(directory)


@contextlib.contextmanager
def record(
    directory: str | os.PathLike[str] | None = None, *, max_event_mib: int | None = None
) -> Iterator[str]:
    """Record the events and log records of this process and its children, and yield the path.

    The default directory is a new one under `stepscope-runs/`. One that already holds a recording
    raises `StepscopeError`, except that the ranks of one job may share it. Each process keeps its
    newest `max_event_mib` of events (256, or STEPSCOPE_MAX_EVENT_MIB). Inside another recording,
    this one takes the events until it ends.
    """
    with _joined(create_recording(directory, max_event_mib=max_event_mib)) as journal:
        yield journal.directory


@contextlib.contextmanager
def record_launch(
    directory: str | os.PathLike[str] | None, job: tuple[str, Sequence[str]] | None = None
) -> Iterator[Journal]:
    """`record`, for a launcher that learns of its job from a command line. Yields the journal.

    `job` is a name, and the seats of which this launcher needs any one. Launchers with the same
    name may share a directory, one to a seat.
    """
    with _joined(create_recording(directory, job=job and Job(*job))) as journal:
        yield journal


def current_journal() -> Journal | None:
    """This process's journal in the innermost recording. A forked child must ask again."""
    return _sessions[-1].journal if _sessions else None


def _restart_in_child() -> None:
    for parent in _sessions:
        parent.journal._close()
    _sessions[:] = [Session(parent.directory, parent=parent) for parent in _sessions]
    if _sessions:
        _sessions[-1].resume()


def _close_all() -> None:
    for session in reversed(_sessions):
        session.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
atexit.register(_close_all)

if _inherited := os.environ.get(RECORDING_VARIABLE):
    with contextlib.suppress(OSError, ValueError, KeyError):  # Gone: the parent says so.
        _push(Session(_inherited))
