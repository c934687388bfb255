"""Finding the function behind a ufunc that numba compiled with `target="parallel"`.

Such a ufunc is NumPy's own type, and keeps only the function's name. The function's code is still
among the constants of the module that defined it.
"""

import functools
import sys
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any


def function_behind_ufunc(ufunc: Any, owner: ModuleType) -> FunctionType | None:
    """The function as written, if `owner` or another module of its package defines it."""
    if "numba" not in sys.modules:
        return None
    package, name = owner.__name__.partition(".")[0], ufunc.__name__
    relatives = [m for n, m in sys.modules.copy().items() if n.partition(".")[0] == package]
    for module in relatives:
        if module and vars(module).get(name) is ufunc and (code := _definitions(module).get(name)):
            return FunctionType(code, vars(module))
    return None


@functools.lru_cache(maxsize=16)
def _definitions(module: ModuleType) -> Mapping[str, CodeType]:
    get_code = getattr(module.__loader__, "get_code", None)
    code = get_code(module.__name__) if get_code else None
    return {c.co_name: c for c in code.co_consts if isinstance(c, CodeType)} if code else {}
