"""Wrapping someone else's function in a way that can be undone."""

from collections.abc import Callable
from typing import Any


class Patch:
    """Replaces `owner.name` with `wrap(original)` between `apply()` and `undo()`.

    If another library has wrapped ours in the meantime, `undo()` leaves both in place, since
    removing ours would remove theirs. So a wrapper must pass calls through when it has no work.
    """

    def __init__(self, owner: object, name: str, wrap: Callable[[Any], Any]) -> None:
        self._owner, self._name, self._wrap = owner, name, wrap
        self._wrapper: object = None
        self._original: object = None

    def apply(self) -> None:
        """Install the wrapper, unless it is already there."""
        if self._wrapper is None:
            self._original = vars(self._owner).get(self._name)
            self._wrapper = self._wrap(getattr(self._owner, self._name))
            setattr(self._owner, self._name, self._wrapper)

    def undo(self) -> None:
        """Put the original back."""
        if self._wrapper is None or vars(self._owner).get(self._name) is not self._wrapper:
            return
        if self._original is None:
            delattr(self._owner, self._name)  # It was inherited.
        else:
            setattr(self._owner, self._name, self._original)
        self._wrapper = None
