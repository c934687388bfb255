"""What the injected `sitecustomize` calls."""

import atexit
import os

from stepscope.core.plugin import current_journal, rank
from stepscope.runs._capture import lifecycle
from stepscope.runs._capture.ending import uncaught_exception
from stepscope.runs._schema.variables import CAPTURE_NVTX_VARIABLE, OWNER_VARIABLE


def boot() -> None:
    if current_journal() is None:
        return
    if CAPTURE_NVTX_VARIABLE in os.environ:
        from stepscope.profiling.plugin import prepare_capture

        prepare_capture()
    session = lifecycle.start()
    atexit.register(lambda: lifecycle.stop(uncaught_exception()))
    # Every descendant of a rank inherits its RANK, compile pools and resource trackers included.
    # Only the first is watched from its start. The rest stay dormant, unless they train.
    identity = f"{os.environ.get('RANK')}/{os.environ.get('LOCAL_RANK')}/{rank()}"
    if os.environ.get(OWNER_VARIABLE) != identity:
        os.environ[OWNER_VARIABLE] = identity
        session.wake()
