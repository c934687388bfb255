"""Finding the object that a signature in the docs describes."""

import sys

from stepscope.docs._layers import class_as_written


def find_member(module: str | None, path: str) -> tuple[object, object]:
    """The owner and the value of a dotted `path` in an imported module, or a pair of Nones.

    This never imports: autodoc has done so already, with the project's mocks in force.
    """
    owner, value = None, sys.modules.get(module or "")
    try:
        for name in path.split("."):
            owner, value = value, class_as_written(getattr(value, name))
    except Exception:  # A lazy module's `__getattr__` may raise anything.
        return None, None
    return owner, value
