"""The values given to `set_postfix`, whose tensors are read only when a frame is due."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from stepscope.progress._latest import Latest
from stepscope.progress._values import MOST_ELEMENTS, is_array, record

_PLAIN = (float, int, str)
_DEEPEST = 8  # A container may hold itself.


def _holds_tensor(value: Any, depth: int = 0) -> bool:
    if type(value) in _PLAIN or depth > _DEEPEST:
        return False
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return any(_holds_tensor(item, depth + 1) for item in islice(items, MOST_ELEMENTS))
    # These two are on no device, so they keep the look that tqdm gives them.
    return is_array(value) and not type(value).__module__.startswith(("numpy", "pandas"))


class Postfix:
    """`values` is what tqdm is to format, with each tensor as it was last read."""

    def __init__(self) -> None:
        self.unread = False
        self._plain: dict[str, Any] = {}  # A tensor's name is here too, to keep its place.
        self._tensors: dict[str, Latest] = {}

    @property
    def has_tensors(self) -> bool:
        return bool(self._tensors)

    def replace(self, values: dict[str, Any]) -> None:
        tensors = {}
        for name, value in values.items():
            if _holds_tensor(value):
                tensors[name] = latest = self._tensors.get(name) or Latest()
                latest.unread[name], values[name] = value, "?"
        self._plain, self._tensors, self.unread = values, tensors, bool(values)

    def read(self, category: str) -> None:
        """Read the tensors, which may wait for a device, and record the numbers."""
        self.unread = False
        for latest in self._tensors.values():
            latest.read()
        record(self.values().items(), category)

    def values(self) -> dict[str, Any]:
        if not self._tensors:
            return self._plain
        values: dict[str, Any] = {}
        for name, value in self._plain.items():
            latest = self._tensors.get(name)
            values.update((latest and latest.shown()) or [(name, value)])
        return values
