"""The handle on a change to a model."""

from collections.abc import Callable
from typing import Self


class Applied:
    """What `apply` and `save_memory` return. A `with` block undoes it.

    `layers` names the modules that were changed. Print it for a summary.
    """

    def __init__(
        self, *, _layers: tuple[str, ...], _undo: Callable[[], object], _summary: str
    ) -> None:
        self.layers = _layers
        self._undo, self._summary = _undo, _summary

    def undo(self) -> None:
        """Take the change off the model. The scopes of other calls to `apply` stay."""
        self._undo()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return self._summary
