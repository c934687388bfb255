"""What `stepscope run` needs from this package: NVTX in, and phases out."""

import os
from collections.abc import Callable

from stepscope.core import StepscopeError
from stepscope.profiling import _nvtx
from stepscope.profiling._backend import native
from stepscope.profiling._settings import (
    TOOL_ATTACHED,
    TOOL_VARIABLE,
    has_foreign_tool,
    is_our_library,
)
from stepscope.profiling._style import style_of

__all__ = ["capture_environment", "phase_mirror", "prepare_capture"]

_PHASE_DOMAIN = "stepscope"
_PHASE_COLORS = {"data": "orange", "forward": "green", "backward": "blue", "optimizer": "purple"}
_GREY = 0x808080


def capture_environment() -> dict[str, str]:
    """The variables that make the recorder a child's NVTX tool; none if another is attached.

    Raises `StepscopeError` where the native extensions are not in use.
    """
    if has_foreign_tool():
        return {}
    if native is None:
        raise StepscopeError(
            "capturing NVTX ranges needs the native extensions of stepscope-core and "
            "stepscope-profiling: unset STEPSCOPE_PURE_PYTHON, or reinstall both on Linux with a C "
            "compiler"
        )
    return {TOOL_VARIABLE: str(native.__file__)}


def prepare_capture() -> None:
    """Call this in each child Python, before its first NVTX call. It never raises."""
    # Only the copy of the library that this Python has imported can reach its recorder, and a
    # child may have been installed elsewhere than its parent.
    if native and is_our_library(os.environ.get(TOOL_VARIABLE, "")):
        os.environ[TOOL_VARIABLE] = str(native.__file__)


def phase_mirror() -> Callable[[str | None], None] | None:
    """A function that shows the current phase to another NVTX tool, or None if none is attached.

    Each call ends the last phase's range, and starts the named one unless the name is None. It
    writes to no recording.
    """
    if not TOOL_ATTACHED:
        return None
    end: Callable[[], object] | None = None

    def show(phase: str | None) -> None:
        nonlocal end
        if end:
            end()
        end = None
        if phase is not None:
            end = _nvtx.start(style_of(phase, _PHASE_COLORS.get(phase, _GREY), _PHASE_DOMAIN, None))

    return show
