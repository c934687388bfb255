"""The two calls that a program can make for itself."""

import contextlib
import os
import sys
from collections.abc import Iterator

from stepscope.core import record
from stepscope.runs._capture import boundaries
from stepscope.runs._schema.boundaries import BEGIN_MANUAL_STEP, END_MANUAL_STEP


@contextlib.contextmanager
def monitor(directory: str | os.PathLike[str] | None = None) -> Iterator[str]:
    """Watch the training inside this block as `stepscope run` would, and yield the directory.

    Read the result with `stepscope report`. Every hook is undone on exit. There is no supervisor,
    so nothing announces a hang as it happens, and spawned DataLoader workers are not sampled. The
    ranks of one job may share a directory. Inside `stepscope run`, this takes the steps until it
    ends.
    """
    from stepscope.runs._capture import lifecycle  # The commands need none of the hooks.

    try:
        lifecycle.pause()
        with record(directory) as path:
            lifecycle.start().wake()
            try:
                yield path
            finally:
                lifecycle.stop(sys.exception())
    finally:
        lifecycle.resume()


@contextlib.contextmanager
def step() -> Iterator[None]:
    """Mark one training step by hand, as a `with` block or a decorator.

    Use it where no `torch.optim` optimizer makes the update. Once it has been used, updates no
    longer end steps. A block that raises is no completed step. Outside `stepscope run` and
    `monitor()` it does nothing.
    """
    boundaries.emit(BEGIN_MANUAL_STEP, None)
    yield
    boundaries.emit(END_MANUAL_STEP, None)
