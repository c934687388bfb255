"""How long a thread has been ready to run but given no core: what a busy machine costs it."""

import contextlib
import os
import threading

from stepscope.core.plugin import set_aside


class RunQueue:
    """Nanoseconds that the thread which made it has waited. They are 0 except on Linux."""

    def __init__(self) -> None:
        self._total = 0
        try:
            path = f"/proc/self/task/{threading.get_native_id()}/schedstat"
            self._file = set_aside(os.open(path, os.O_RDONLY))
        except OSError:
            self._file = -1
        self.since_last()

    def since_last(self) -> int:
        if self._file < 0:
            return 0
        try:
            earlier, self._total = self._total, int(os.pread(self._file, 64, 0).split()[1])
        except OSError:  # The thread has ended.
            return 0
        return self._total - earlier

    def close(self) -> None:
        if self._file >= 0:
            with contextlib.suppress(OSError):  # The script has closed it.
                os.close(self._file)
            self._file = -1
