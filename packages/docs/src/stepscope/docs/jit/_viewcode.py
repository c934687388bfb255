"""Telling viewcode where the source of a wrapped function is."""

import sys
from types import FunctionType
from typing import Any

from sphinx.application import Sphinx

from stepscope.docs._layers import Peeler
from stepscope.docs._lookup import find_member
from stepscope.docs.jit._module_source import analyzed

Source = tuple[str, dict[str, tuple[str, int, int]]]


class Viewcode:
    """The handlers of viewcode's two events, for one application."""

    def __init__(self, peeler: Peeler) -> None:
        self._peeler = peeler
        self._sources: dict[str, Source | None] = {}

    def follow_imported(self, app: Sphinx, module: str | None, path: str) -> str | None:
        """The module that defines the function. A wrapper often claims its framework's."""
        owner, value = find_member(module, path)
        if isinstance(value, type) and getattr(owner, path.rpartition(".")[2]) is not value:
            return value.__module__  # A jitclass.
        function = self._wrapped(value, owner)
        return function.__module__ if function else None

    def find_source(self, app: Sphinx, module: str) -> Source | None:
        """The module's source, where `fast = jit(slow)` gives `fast` the lines of `slow`."""
        if module not in self._sources:
            self._sources[module] = self._with_aliases(module)
        return self._sources[module]

    def _with_aliases(self, name: str) -> Source | None:
        module, source = sys.modules.get(name), analyzed(name)
        if module is None or source is None:
            return None
        aliases = {
            alias: source.tags[function.__qualname__]
            for alias, value in vars(module).copy().items()
            if alias not in source.tags
            and (function := self._wrapped(value, module))
            and function.__module__ == name
            and function.__qualname__ in source.tags
        }
        return (source.code, source.tags | aliases) if aliases else None

    def _wrapped(self, value: Any, owner: object) -> FunctionType | None:
        layers = self._peeler.layers(value, owner)
        return layers[-1] if len(layers) > 1 and isinstance(layers[-1], FunctionType) else None
