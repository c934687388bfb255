"""What a module's source says about its members."""

import ast
import functools

from sphinx.errors import PycodeError
from sphinx.pycode import ModuleAnalyzer


def analyzed(module: str) -> ModuleAnalyzer | None:
    """Sphinx's cached reading of a module's source, if it has any."""
    try:
        analyzer = ModuleAnalyzer.for_module(module)
        analyzer.analyze()
    except PycodeError:
        return None
    return analyzer


def is_made_in(module: str, name: str) -> bool:
    """Whether the module has `name = some_call(...)`, as opposed to importing the name."""
    source = analyzed(module)
    return source is not None and name in _assigned_calls(source.code)


@functools.lru_cache(maxsize=32)
def _assigned_calls(code: str) -> frozenset[str]:
    names: set[str] = set()
    pending: list[ast.AST] = [*ast.parse(code).body]
    while pending:
        match node := pending.pop():
            case ast.Assign(targets=targets, value=ast.Call()):
                names.update(target.id for target in targets if isinstance(target, ast.Name))
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.Call()):
                names.add(name)
            case ast.If() | ast.Try() | ast.ExceptHandler() | ast.With():
                pending += ast.iter_child_nodes(node)
    return frozenset(names)
