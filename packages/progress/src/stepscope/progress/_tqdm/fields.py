"""What is added to tqdm's `format_dict`."""

import math
import re
from typing import Any

from stepscope.progress._forecast import Outlook
from stepscope.progress._frame import escape, format_with_notes, note_fields

NO_NOTES = note_fields(Outlook())
# Any control character but a tab, or the start of a colour code.
_CONTROL = re.compile(r"(?!\x1b\[[\d;]*m)[\x00-\x08\x0a-\x1f\x7f-\x9f]")


def amend(fields: dict[str, Any], notes: dict[str, str], is_widget: bool) -> None:
    """Add the notes. While there are none, the line stays exactly tqdm's."""
    for name in ("prefix", "postfix"):
        text = fields[name]
        if isinstance(text, str) and not text.isprintable():
            fields[name] = _CONTROL.sub(lambda found: escape(found[0]), text)
    fields.update(notes)
    if fields["notes"] and not fields["bar_format"]:
        total = fields["total"]
        has_total = total and total != math.inf and fields["n"] - total < 0.5
        plain = format_with_notes(fields["prefix"], has_total)
        fields["bar_format"] = "{l_bar}{bar}{r_bar}{notes}" if is_widget else plain
