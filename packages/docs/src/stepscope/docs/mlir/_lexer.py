"""Highlighting for MLIR, which Pygments lacks."""

from typing import ClassVar

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

_NAME = r"[\w$.]+"
_SCALAR = r"(?:[su]?i\d+|[bt]?f\d+(?:E\d\w*)?|index|none)\b"
_SHAPE_AND_ELEMENT = bygroups(Number, Keyword.Type)  # type: ignore[no-untyped-call]


class MlirLexer(RegexLexer):
    """Dialects bring their own syntax, so what this does not know is text, never an error."""

    name = "MLIR"
    aliases: ClassVar = ["mlir"]
    tokens: ClassVar = {
        "root": [
            (r"\s+", Text.Whitespace),
            (r"//.*", Comment.Single),
            (r'"(?:\\.|[^"\\\n])*"', String),
            (rf"%{_NAME}(?:#\d+)?", Name.Variable),
            (rf"@{_NAME}", Name.Function),
            (rf"\^{_NAME}", Name.Label),
            (rf"!{_NAME}", Keyword.Type),
            (rf"#{_NAME}", Name.Attribute),
            (rf"((?:(?:\d+|[?*]|\[\d+\])x)+)({_SCALAR})", _SHAPE_AND_ELEMENT),
            (r"0x[\da-fA-F]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?", Number),
            (rf"{_SCALAR}|(?:tensor|memref|vector|tuple|complex)(?=<)", Keyword.Type),
            (r"(?:true|false|unit)\b", Keyword.Constant),
            (r"[a-zA-Z_][\w$]*(?:\.[\w$]+)+", Name.Builtin),
            (r"(?:affine_map|affine_set|array|dense|loc|ceildiv|floordiv|mod)\b", Keyword),
            (r"(?:module|attributes|private|return|else|ins|outs|iter_args|step|to)\b", Keyword),
            (r"[a-zA-Z_][\w$]*", Name),
            (r"->|[-+*=?]", Operator),
            (r"[][(){}<>,:]", Punctuation),
            (r".", Text),
        ]
    }
