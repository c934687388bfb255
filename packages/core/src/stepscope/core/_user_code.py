"""Telling the user's own source files from libraries, Python's and Stepscope's."""

import functools
import os

_LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# An editable install keeps each member in its own src/stepscope.
_OURS = os.path.join("", "src", "stepscope", "")


@functools.lru_cache(maxsize=4096)
def is_user_file(path: str) -> bool:
    """Whether the code in `path` (a code object's `co_filename`) is the user's own."""
    if path.startswith("<"):
        return path.startswith(("<stdin>", "<ipython-input", "<python-input"))
    return not (
        path.startswith(_STANDARD_LIBRARY)
        or _OURS in path
        or not _LIBRARY_FOLDERS.isdisjoint(path.split(os.sep))
    )
