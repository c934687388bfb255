"""The file that marks a directory as a recording."""

import json
import os
from typing import Any

from stepscope.core._format.encoding import MANIFEST


def read_manifest(directory: str) -> dict[str, Any]:
    """The manifest's fields. Raises OSError if it is missing, and ValueError if it is damaged."""
    with open(os.path.join(directory, MANIFEST), encoding="utf-8") as file:
        fields = json.load(file)
    if not isinstance(fields, dict) or not isinstance(fields.get("stepscope_recording"), int):
        raise ValueError("it names no format version")
    return fields
