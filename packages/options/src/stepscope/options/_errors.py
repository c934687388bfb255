"""The package's one exception."""

import difflib
from collections.abc import Iterable

from stepscope.core import StepscopeError


class OptionError(StepscopeError, ValueError):
    """A name, value or pattern was refused, and nothing was changed."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or nothing if none is near."""
    nearest = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
