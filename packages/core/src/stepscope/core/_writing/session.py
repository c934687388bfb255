"""One process's part in one recording."""

import _thread
import os
import sys
import threading

from stepscope.core._format import encoding as fmt
from stepscope.core._format.manifest import read_manifest
from stepscope.core._host import identity
from stepscope.core._host.background import Background
from stepscope.core._host.signals import ignoring, is_from_signal_handler
from stepscope.core._logging.loggers import get_logger
from stepscope.core._writing.backend import backend
from stepscope.core._writing.filesystem import can_map
from stepscope.core._writing.journal import Journal
from stepscope.core._writing.segments import Segments, sizes_for
from stepscope.core._writing.sweep import sweep

_FLUSH_EVERY_S = 0.25


def _encode_thread_name() -> bytes:
    return fmt.encode_text(threading.current_thread().name, fmt.LONGEST_THREAD_NAME)


class Session:
    """One process's files in one recording. No file is made until something is written.

    Its journal is open until `close()`, and it takes events from `resume()` to `pause()`.
    """

    def __init__(self, directory: str, *, parent: "Session | None" = None) -> None:
        self.directory = directory
        self._cap: int = parent._cap if parent else read_manifest(directory)["max_event_mib"] << 20
        self._mapped: bool = parent._mapped if parent else can_map(directory)
        self._family = os.path.join(directory, fmt.PROCESSES, identity.family())
        stem = os.path.join(self._family, f"{os.getpid()}-{os.urandom(4).hex()}")
        header = identity.describe(forked=parent is not None)
        header |= {"version": fmt.VERSION, "recorder": "native" if backend.api else "python"}
        self.journal = Journal(directory, stem, header, not self._mapped, self._fail)
        self._segments = Segments(stem, fmt.encode_line(header), *sizes_for(self._cap), 0)
        self._next_serial = 0
        self._streaming = self._failed = self._swept = False
        self._flushing = _thread.RLock()  # gevent leaves this one alone.
        self._flusher = Background(self._flush_regularly)
        if self._mapped:
            self._sweep()
        else:
            self._flusher.start()
            self._flush_when_worker_ends()

    def resume(self) -> None:
        if not self._failed:
            files = self._segments
            stem = os.fsencode(files.stem) if self._mapped else b""
            backend.open_stream(
                (stem, files.header, files.full_size, files.kept, files.next_number),
                self._next_serial,
                fmt.encode_value,
                _encode_thread_name,
                lambda number: self._fail(OSError(number, os.strerror(number))),
            )
            self._streaming = True

    def pause(self) -> None:
        if not self._streaming:
            return
        next_number, self._next_serial, error = backend.close_stream()
        if self._mapped:
            self._segments.next_number = next_number
        self.flush()
        self._streaming = False
        if error:
            self._fail(OSError(error, os.strerror(error)))

    def close(self) -> None:
        self._flusher.stop()
        self.pause()
        self.flush()
        self.journal._close()
        try:
            os.stat(self.directory)
        except OSError as error:
            self._fail(error)

    def flush(self) -> None:
        """Write out what waits in memory, unless another thread is stuck doing so."""
        if self._failed or not self._flushing.acquire(timeout=2):
            return
        try:
            self.journal._flush()
            for block in backend.drain() if self._streaming else ():
                self._sweep()
                self._segments.append(block)
        except OSError as error:
            self._fail(error)
        finally:
            self._flushing.release()

    def _flush_regularly(self, stopping: threading.Event) -> None:
        while not stopping.wait(_FLUSH_EVERY_S):
            self.flush()

    def _flush_when_worker_ends(self) -> None:
        # multiprocessing's children skip atexit, and it clears its own finalisers as they start.
        if util := sys.modules.get("multiprocessing.util"):
            util.register_after_fork(
                self, lambda session: util.Finalize(None, session.flush, exitpriority=-100)
            )

    def _sweep(self) -> None:
        if not self._swept:
            self._swept = True
            if freed := sweep(self._family, self._cap):
                self.journal.note("swept", bytes=freed)

    def _fail(self, error: OSError) -> None:
        if is_from_signal_handler(error):  # TimeoutError is an OSError.
            raise error
        if self._failed:
            return
        self._failed = self.journal.closed = True
        if self._streaming:
            self._streaming = False
            backend.close_stream()
        with ignoring(Exception):  # The log's own file may be on the full disk.
            get_logger("core").warning(
                "Stepscope has stopped recording to %s: %s. The program goes on.",
                self.directory,
                error.strerror,
            )
