"""Telling the user's own source files from libraries, Python's and Stepscope's."""

import functools
import os
import sys

_LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@functools.lru_cache(maxsize=4096)
def is_user_file(path: str) -> bool:
    """Whether the code in `path` (a code object's `co_filename`) is the user's own."""
    if path.startswith("<"):
        return path.startswith(("<stdin>", "<ipython-input", "<python-input"))
    return not (
        path.startswith(_STANDARD_LIBRARY)
        # An editable install keeps each package in a folder of its own.
        or any(path.startswith(folder + os.sep) for folder in sys.modules["stepscope"].__path__)
        or not _LIBRARY_FOLDERS.isdisjoint(path.split(os.sep))
    )
