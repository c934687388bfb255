"""The lock that tqdm's code finds on the class."""

from typing import Any

from tqdm import std

from stepscope.progress._terminal import LOCK


class ThreadLock:
    """Excludes this process's threads, and makes a lock for other processes only on request."""

    acquire, release = LOCK.acquire, LOCK.release
    __enter__, __exit__ = LOCK.__enter__, LOCK.__exit__

    @property
    def mp_lock(self) -> Any:
        """What `tqdm.contrib.concurrent.process_map` hands to its workers."""
        return std.TqdmDefaultWriteLock().mp_lock  # type: ignore[attr-defined]
