"""Taking parameters out of a signature's text, which need not be valid Python."""

import re
from collections.abc import Collection, Sequence

_TOKEN = re.compile(
    r"""
      '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*"
    | (?<![\w<])<(?=\w)       # a repr, such as <Mode.FAST: 1>
    | (?<!<)\blambda\b
    | [][(){}>:,]
    """,
    re.VERBOSE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">", "lambda": ":"}
_NAME = re.compile(r"[\s*]*(\w*)")


def without(signature: str, hidden: Collection[str]) -> str:
    """`signature`, which is in parentheses, without the hidden parameters."""
    parameters = _split(signature[1:-1])
    kept = [parameters[index].strip() for index in survivors(parameters, hidden)]
    return signature if len(kept) == len(parameters) else f"({', '.join(kept)})"


def survivors(parameters: Sequence[str], hidden: Collection[str]) -> list[int]:
    """The indices of the parameters to keep. A `*` or `/` goes when nothing is left for it."""
    kept = [index for index, text in enumerate(parameters) if _name(text) not in hidden]
    texts = [parameters[index].strip() for index in kept]
    followers = [*texts[1:], "**"]
    return [
        index
        for index, text, follower in zip(kept, texts, followers, strict=False)
        if not (text == "/" and index == kept[0]) and not (text == "*" and follower[:2] == "**")
    ]


def _name(parameter: str) -> str:
    match = _NAME.match(parameter)
    return match[1] if match else ""


def _split(text: str) -> list[str]:
    parameters, start = [], 0
    awaited: list[str] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token in _CLOSERS:
            awaited.append(_CLOSERS[token])
        elif awaited and token == awaited[-1]:
            awaited.pop()
        elif token == "," and not awaited:
            parameters.append(text[start : match.start()])
            start = match.end()
    return [*parameters, text[start:]]
