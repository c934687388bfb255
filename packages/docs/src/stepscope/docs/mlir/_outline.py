"""Cutting `mlir-tblgen` output at the headings that the generator itself wrote.

This goes by lines, before any Markdown is parsed. Descriptions are free text, and upstream's have
unclosed code fences and headings of any level. Cut first, neither reaches the next operation.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

_HEADING = re.compile(r"^(#{1,4}) +(\S.*)\n?", re.MULTILINE)
_TITLE = re.compile(r"\s*(?:<!--(?:(?!-->).)*-->\s*)*(?:# +([^\n]+))?", re.DOTALL)
_DIALECT = re.compile(r"['`]([\w.]+)['`] Dialect")
_GROUP = re.compile(
    r"(?:Operation|Attribute|Type|Enum|Property)(?:s| (?:constraints?|definitions?).*)|.*Passes"
)
_OPERATION = re.compile(r"`([\w$]+(?:\.[\w$]+)+)` \([\w:]+\)")
_PASS = re.compile(r"`--?([\w.-]+)`(?::.*)?")
_CLASS = re.compile(r"\w+")
_SUMMARY = re.compile(r"\s*_.*_\s*\n")
_SYNTAX = re.compile(r"(?:\s*_.*_ *\n)?\s*Syntax:\s*`+\s*([!#])(\w+(?:\.\w+)+)")
_KINDS = {"!": "type", "#": "attr", "Types": "type", "Attributes": "attr"}


@dataclass(frozen=True)
class Part:
    """A heading and the Markdown under it.

    `kind` is "op", "type", "attr" or "pass" for an entry, which is cited by any of its `names`.
    It is "group" for a heading over entries.
    """

    kind: str
    level: int
    heading: str
    body: str
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outline:
    """One generated file."""

    title: str | None
    dialect: str | None
    introduction: str
    parts: tuple[Part, ...]


def outline(text: str) -> Outline:
    opening = _TITLE.match(text)
    assert opening  # Each piece of the pattern is optional.
    title = opening[1] and opening[1].strip()
    named = _DIALECT.match(title or "")
    dialect = named[1] if named else None
    headings = list(_HEADING.finditer(text, opening.end()))
    cuts, group = [], ""
    for heading, following in pairwise([*headings, None]):
        assert heading
        kind, names = _classify(heading, following, group, dialect)
        if kind:
            cuts.append((heading, kind, names))
        if kind == "group" and len(heading[1]) == 2:
            group = heading[2].strip()
    first, *ends = [*(heading.start() for heading, _, _ in cuts), len(text)]
    parts = tuple(
        Part(kind, len(heading[1]), heading[2].strip(), text[heading.end() : end], names)
        for (heading, kind, names), end in zip(cuts, ends, strict=True)
    )
    return Outline(title, dialect, text[opening.end() : first], parts)


def _classify(
    heading: re.Match[str], following: re.Match[str] | None, group: str, dialect: str | None
) -> tuple[str | None, tuple[str, ...]]:
    level, words = len(heading[1]), heading[2].strip()
    next_level, next_words = (len(following[1]), following[2].strip()) if following else (0, "")
    if operation := _OPERATION.fullmatch(words):
        return "op", (operation[1],)
    if flag := _PASS.fullmatch(words):
        return "pass", (flag[1],)
    if level == 2 and _GROUP.fullmatch(words):
        return "group", ()
    if (level, next_level) == (3, 4) and _OPERATION.fullmatch(next_words):
        return "group", ()
    if level == 3 and _CLASS.fullmatch(words) and not next_words.startswith("Cases"):
        qualified = f"{dialect}.{words}" if dialect else words
        if syntax := _SYNTAX.match(heading.string, heading.end()):
            return _KINDS[syntax[1]], (syntax[2], f"{syntax[2].partition('.')[0]}.{words}")
        if group in _KINDS and _SUMMARY.match(heading.string, heading.end()):
            return _KINDS[group], (qualified,)
        if "constraint" not in group and words.endswith(("Type", "Attr", "Loc")):
            return "type" if words.endswith("Type") else "attr", (qualified,)
    return None, ()
