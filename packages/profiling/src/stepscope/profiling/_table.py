"""Columns of users' text, lined up for a terminal."""

import unicodedata

_LONGEST_TEXT = 60


def tabulate(texts: dict[str, list[str]], numbers: dict[str, list[str]]) -> list[str]:
    """The lines of a table. Each argument maps headings to their cells."""
    left = [_align([head, *map(_shorten, cells)], left=True) for head, cells in texts.items()]
    right = [_align([head, *cells], left=False) for head, cells in numbers.items()]
    return ["  ".join(cells) for cells in zip(*left, *right, strict=True)]


def printable(text: str) -> str:
    """`text`, with escapes in place of what a terminal would obey or refuse."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _shorten(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."


def _align(cells: list[str], *, left: bool) -> list[str]:
    widest = max(map(_width, cells))
    padded = ((cell, " " * (widest - _width(cell))) for cell in cells)
    return [cell + padding if left else padding + cell for cell, padding in padded]


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(each) else 2 if unicodedata.east_asian_width(each) in "WF" else 1
        for each in text
    )
