"""Writing a file whole, or not at all."""

import contextlib
import gzip
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO


def write_whole(path: str, parts: Iterable[str]) -> None:
    """Write `parts` to `path`, gzipped if it ends in `.gz`. A failure leaves what was there."""
    with _replacing(path) as file, contextlib.ExitStack() as stack:
        write = file.write
        if path.lower().endswith(".gz"):
            # The default level takes four times as long, for a file a fifth smaller.
            write = stack.enter_context(gzip.GzipFile("", "wb", 1, file)).write
        for part in parts:
            write(part.encode())


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or device must stay one.
        with open(path, "wb") as file:
            yield file
        return
    path = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(path), f".trace-{os.urandom(4).hex()}.part")
    try:
        with open(draft, "xb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
