"""The argument that names a recording."""

import os

from stepscope.core import Recording, read

Source = Recording | str | os.PathLike[str]


def open_recording(source: Source) -> Recording:
    return source if isinstance(source, Recording) else read(source)
