"""The values that `bar.set` holds until a frame is drawn."""

from collections.abc import Iterable
from typing import Any

from stepscope.core.plugin import is_from_signal_handler
from stepscope.progress._meter import warn_once
from stepscope.progress._values import Reading, flatten, is_array, is_plain


class Latest:
    """The owner writes to `unread`. Only the last value under each name is ever read."""

    def __init__(self) -> None:
        self.unread: dict[str, object] = {}
        self._readings: dict[str, list[Reading]] = {}
        self._said: set[str] = set()
        self._cleared = False

    def read(self) -> list[Reading] | None:
        fresh: list[Reading] = []
        names = list(self.unread)
        for name in names:
            try:
                found = list(flatten(name, self.unread.pop(name), is_array, _describe))
            except Exception as error:
                if is_from_signal_handler(error):
                    raise
                found = [(name, "?")]
                warn_once(f"The bar cannot read {name!r}: {error!r}", self._said)
            self._readings[name] = found
            fresh += found
        cleared, self._cleared = self._cleared, False
        return fresh if names or cleared else None

    def keep_only(self, names: Iterable[str]) -> None:
        """Drop all values. Those under `names` are shown until their next are read."""
        self.unread.clear()
        self._readings = {name: self._readings.get(name, []) for name in names}
        self._cleared = True

    def shown(self) -> list[Reading]:
        # The ticker calls this while the owner writes, hence the copies.
        readings = self._readings.copy()
        for name, value in self.unread.copy().items():
            if is_plain(value):
                readings[name] = list(flatten(name, value, is_array, _describe))
        return [reading for found in readings.values() for reading in found]

    def release(self) -> None:
        self.unread.clear()


def _describe(value: Any) -> str:
    return f"<shape {tuple(value.shape)}>" if is_array(value) else str(value)
