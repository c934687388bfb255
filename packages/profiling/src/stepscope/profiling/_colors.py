"""Colours, as ARGB integers."""

import contextlib
import importlib.util
import operator
import re
from typing import Any

OPAQUE = 0xFF000000

# The nvtx package sends these with no alpha, and so do we.
_NVTX_NAMES = {
    "blue": 0x0000FF,
    "cyan": 0x00FFFF,
    "darkgreen": 0x006400,
    "green": 0x008000,
    "orange": 0xFFA500,
    "purple": 0x800080,
    "rapids": 0x7400FF,
    "red": 0xFF0000,
    "white": 0xFFFFFF,
    "yellow": 0xFFFF00,
}
_NEWER_CSS_NAMES = {"rebeccapurple": "#663399"}  # webcolors stops at CSS 3.
_FORMS = "a CSS name such as 'tomato', '#rrggbb', or an integer from 0 to 0xFFFFFFFF"


def to_argb(color: Any) -> int:
    """The number that the nvtx package would send for `color`."""
    if hasattr(color, "__index__"):
        if 0 <= (number := operator.index(color)) < 1 << 32:
            return number
    elif not isinstance(color, str | tuple):
        raise TypeError(f"color must be {_FORMS}, not {color!r}")
    elif isinstance(color, str) and color in _NVTX_NAMES:
        return _NVTX_NAMES[color]
    elif digits := _css_digits(color) or _matplotlib_digits(color):
        return int((digits[7:] or "ff") + digits[1:7], 16)
    raise ValueError(f"color must be {_FORMS}, not {color!r}")


def _css_digits(color: object) -> str | None:
    if not isinstance(color, str):
        return None
    if re.fullmatch(r"#([0-9a-fA-F]{2}){3,4}", color):
        return color
    import webcolors  # type: ignore[import-untyped]

    for convert in (webcolors.name_to_hex, webcolors.normalize_hex):
        with contextlib.suppress(ValueError):
            return str(convert(color))
    return _NEWER_CSS_NAMES.get(color.lower())


def _matplotlib_digits(color: Any) -> str | None:
    """Code written for nvtx may use matplotlib's own forms, such as `tab:blue`."""
    if importlib.util.find_spec("matplotlib") is None:
        return None
    colors = importlib.import_module("matplotlib.colors")
    return str(colors.to_hex(color, keep_alpha=True)) if colors.is_color_like(color) else None
