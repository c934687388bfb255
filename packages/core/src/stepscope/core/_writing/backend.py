"""Chooses the native recorder or its Python twin, and offers the labels that both take."""

import os
from typing import TYPE_CHECKING, Self

from stepscope.core._format.encoding import encode_label

if TYPE_CHECKING:
    from stepscope.core import _native as backend
else:
    try:
        if os.environ.get("STEPSCOPE_PURE_PYTHON", "0") not in ("", "0"):
            raise ImportError
        from stepscope.core import _native as backend
    except ImportError:
        from stepscope.core._writing import twin as backend

__all__ = ["Label", "backend"]


class Label(backend.Handle):
    """What an event is called. Make it once and reuse it, on any thread and in any recording.

    Each text is cut at 4,096 bytes. `color` is ARGB. A category or colour of 0 counts as none.
    """

    __slots__ = ("_encoded",)
    _encoded: bytes

    def __new__(
        cls,
        name: str,
        domain: str = "",
        category: str | int | None = None,
        color: int | None = None,
    ) -> Self:
        for field, number in (("category", category), ("color", color)):
            if isinstance(number, int) and not 0 <= number < 1 << 32:
                raise ValueError(f"{field} must be from 0 to 0xFFFFFFFF, not {number}")
        encoded = encode_label(name, domain, category, color)
        self = super().__new__(cls, encoded)
        self._encoded = encoded
        return self
