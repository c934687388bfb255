"""Users' values as JSON."""

import json
import math
from collections.abc import Mapping

from stepscope.core._host.signals import ignoring

_DEEPEST = 16


def _plain(value: object, depth: int) -> object:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if depth == _DEEPEST:
        return "..."
    if isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    with ignoring(Exception):
        return str(value)
    return f"<{type(value).__name__}>"


def to_json(value: object) -> str:
    """Strict, ASCII-only JSON. What JSON cannot hold, NaN included, becomes its `str()`."""
    return json.dumps(_plain(value, 0), separators=(",", ":"))
