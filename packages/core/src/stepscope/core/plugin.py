"""The API through which Stepscope's packages meet: rank, console, context and events."""

from stepscope.core._host.background import Background
from stepscope.core._host.patch import Patch
from stepscope.core._host.placement import rank, world_size
from stepscope.core._host.signals import is_from_signal_handler
from stepscope.core._host.user_code import is_user_file
from stepscope.core._logging.console import guard_console
from stepscope.core._logging.context import context, provide_context
from stepscope.core._writing.backend import Label
from stepscope.core._writing.backend import backend as _backend
from stepscope.core._writing.descriptors import set_aside
from stepscope.core._writing.journal import Journal
from stepscope.core._writing.record import current_journal, record_launch

begin = _backend.begin
end = _backend.end
start = _backend.start
stop = _backend.stop
mark = _backend.mark
counter = _backend.counter
enter_phase = _backend.enter_phase
rename_phase = _backend.rename_phase
write_phases = _backend.write_phases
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
    "is_from_signal_handler",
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
    "write_phases",
]
