"""Payloads as plain data."""

import math
from typing import Any

_MOST_ELEMENTS = 10_000


def plain(payload: Any) -> object:
    """Arrays, tensors and ranges as numbers or lists. The recorder takes all else as it is.

    This runs only while something listens, so it must not raise.
    """
    try:
        if isinstance(payload, range) and len(payload) <= _MOST_ELEMENTS:
            return list(payload)
        if hasattr(payload, "tolist"):
            if math.prod(payload.shape) > _MOST_ELEMENTS:
                return f"<{type(payload).__name__} of shape {tuple(payload.shape)}>"
            return payload.tolist()
    except Exception:
        return f"<{type(payload).__name__}>"
    return payload
