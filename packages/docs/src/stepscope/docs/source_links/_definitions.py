"""The file and the lines in which a function or a class is defined."""

import ast
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType

from stepscope.docs._layers import Peeler

Lines = tuple[int, int]
Key = int | str
"""A function goes by its first line, which its code records. A class goes by its qualified name."""


class Definitions:
    """Parses each file once. `inspect.getsourcelines` would parse it again for every class."""

    def __init__(self, peeler: Peeler) -> None:
        self._peeler = peeler
        self._read = functools.cache(_read)

    def locate(self, owner: object, value: object) -> tuple[str, int, int] | None:
        """The file, the first line (decorators included) and the last line."""
        key: Key
        if isinstance(value, property):
            value = value.fget
        elif isinstance(value, functools.cached_property):
            value = value.func
        if isinstance(value, type):
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
            key = value.__qualname__
        else:
            layers = self._peeler.layers(value, owner)
            if not layers or not isinstance(layers[-1], FunctionType):
                return None
            code = layers[-1].__code__
            file, key = code.co_filename, code.co_firstlineno
            if code.co_name == "<lambda>" and Path(file).is_file():
                return file, key, key
        lines = self._read(file).get(key) if file else None
        return (file, *lines) if file and lines else None


def _read(file: str) -> dict[Key, Lines]:
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):  # Generated code, or an extension module.
        return {}
    return dict(_walk(tree, ""))


def _walk(parent: ast.AST, prefix: str) -> Iterator[tuple[Key, Lines]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            first = min(part.lineno for part in [node, *node.decorator_list])
            lines, name = (first, node.end_lineno or first), prefix + node.name
            is_class = isinstance(node, ast.ClassDef)
            yield name if is_class else first, lines
            yield from _walk(node, f"{name}." if is_class else f"{name}.<locals>.")
        elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from _walk(node, prefix)
