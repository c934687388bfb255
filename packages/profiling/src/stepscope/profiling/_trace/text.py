"""Users' text and values as JSON that Perfetto accepts."""

import functools
import json
import math
from typing import Any

from stepscope.profiling._style import portable

_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def to_json(value: Any) -> str:
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return repr(value)  # The same text, several times as fast.
    if type(value) is str and value.isprintable() and '"' not in value and "\\" not in value:
        return f'"{value}"'
    return _dump(_acceptable(value))


def _acceptable(value: Any) -> Any:
    if isinstance(value, str):
        # Perfetto 52 takes a string that ends in a backslash for one that does not end.
        return portable(value) + " " * value.endswith("\\")
    if isinstance(value, dict):
        return {_acceptable(key): _acceptable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_acceptable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


@functools.lru_cache(4096)
def naming(name: str, domain: str) -> str:
    """The keys that name an event. Perfetto's one `cat` is the domain."""
    return f'"name":{to_json(name or "(unnamed)")}' + (
        f',"cat":{to_json(domain)}' if domain else ""
    )


def arguments(**fields: object) -> str:
    """The `args` key, after a comma, with those of `fields` that are not None."""
    given = [f'"{key}":{to_json(value)}' for key, value in fields.items() if value is not None]
    return f',"args":{{{",".join(given)}}}' if given else ""
