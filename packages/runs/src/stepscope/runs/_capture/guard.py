"""The one place where a fault of Stepscope's is kept from the run that it watches."""

from collections.abc import Callable
from typing import Any, TypeVar

from stepscope.core.plugin import is_from_signal_handler
from stepscope.runs._capture.compilers import entry_point
from stepscope.runs._schema.notes import Lost

T = TypeVar("T")

_LONGEST_ERROR = 300


class Guard:
    """Runs the code of one measurement. After its first fault, that measurement alone is off.

    Detectors refer to the measurement by `name`. `description` completes "Stepscope could not
    watch ...".
    """

    def __init__(self, name: str, description: str, on_loss: Callable[[Lost], None]) -> None:
        self.is_lost = False
        self._name, self._description, self._on_loss = name, description, on_loss

    @entry_point
    def run(self, function: Callable[..., T], *arguments: Any) -> T | None:
        if not self.is_lost:
            try:
                return function(*arguments)
            except Exception as error:
                self.fail(error)
        return None

    @entry_point
    def fail(self, error: Exception) -> None:
        """For a hot path that catches its own exceptions."""
        if is_from_signal_handler(error):  # A time limit or a pre-emption is the script's.
            raise error
        if not self.is_lost:
            self.is_lost = True
            self._on_loss(Lost(self._name, self._description, repr(error)[:_LONGEST_ERROR]))
