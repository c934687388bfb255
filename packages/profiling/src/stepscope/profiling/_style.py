"""Checking what an event is called. Every listener gets its arguments through here."""

import functools
import operator
import re
from typing import Any

from stepscope.core.plugin import Label
from stepscope.profiling._colors import OPAQUE, to_argb

Text = str | bytes | None
Color = str | int | tuple[float, ...] | None
Category = str | int | None

CACHED = 4096  # Enough for any program's fixed names, and a bound on those that it formats.
_UNPORTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


class Style:
    """A message, colour, domain and category that are known to be good."""

    def __init__(self, message: object, color: object, domain: object, category: Any) -> None:
        self.name = to_text("message", message)
        self.color = None if color is None else to_argb(color)
        self.domain = to_text("domain", domain)
        self.category = _to_category(category)
        self._label: Label | None = None

    @property
    def label(self) -> Label:
        if self._label is None:  # `cached_property` takes a lock, which a fork could leave held.
            self._label = Label(self.name, self.domain, self.category, self._recorded_color())
        return self._label

    def encode(self) -> tuple[bytes, bytes, bytes, int, int]:
        """The arguments of the native recorder's `label_new`."""
        category = self.category
        text, number = (category, 0) if isinstance(category, str) else ("", category or 0)
        return _utf8(self.name), _utf8(self.domain), _utf8(text), number, self._recorded_color()

    def _recorded_color(self) -> int:
        if self.color is None:
            return 0
        return self.color if self.color & OPAQUE else self.color | OPAQUE


_cached_style = functools.lru_cache(CACHED, typed=True)(Style)


def style_of(message: Any, color: Any, domain: Any, category: Any) -> Style:
    try:
        return _cached_style(message, color, domain, category)
    except TypeError:  # Perhaps only "unhashable". The checks name the argument.
        pass
    return Style(message, color, domain, category)


def to_text(argument: str, value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return str.__str__(value)  # A string enum's value, not its name.
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    raise TypeError(f"{argument} must be a string, not {value!r}")


def portable(text: str) -> str:
    """`text`, with the surrogates and controls that other programs refuse spelt as `<U+D800>`."""
    return _UNPORTABLE.sub(lambda found: f"<U+{ord(found[0]):04X}>", text)


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _to_category(category: Any) -> Category:
    if category is None:
        return None
    if isinstance(category, str):
        return to_text("category", category)
    if not hasattr(category, "__index__"):
        raise TypeError(f"category must be a string or an integer, not {category!r}")
    if not 0 <= (number := operator.index(category)) < 1 << 32:
        raise ValueError(f"category must be from 0 to 0xFFFFFFFF, not {number}")
    return number
