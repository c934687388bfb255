"""The API through which Stepscope's packages meet: rank, console, context and events."""

from stepscope.core._backend import Label
from stepscope.core._backend import backend as _backend
from stepscope.core._background import Background
from stepscope.core._console import guard_console
from stepscope.core._context import context, provide_context
from stepscope.core._descriptors import set_aside
from stepscope.core._journal import Journal
from stepscope.core._patch import Patch
from stepscope.core._placement import rank, world_size
from stepscope.core._record import current_journal, record_launch
from stepscope.core._user_code import is_user_file

begin = _backend.begin
end = _backend.end
start = _backend.start
stop = _backend.stop
mark = _backend.mark
counter = _backend.counter
enter_phase = _backend.enter_phase
rename_phase = _backend.rename_phase
is_recording = _backend.is_recording
native_api = _backend.api

__all__ = [
    "Background",
    "Journal",
    "Label",
    "Patch",
    "begin",
    "context",
    "counter",
    "current_journal",
    "end",
    "enter_phase",
    "guard_console",
    "is_recording",
    "is_user_file",
    "mark",
    "native_api",
    "provide_context",
    "rank",
    "record_launch",
    "rename_phase",
    "set_aside",
    "start",
    "stop",
    "world_size",
]
