"""Starting or stopping inside a compiled function, as a search does in a compiled training step.

On its way out, such a call puts back the dispatch keys that it came in with. A mode entered
meanwhile would see nothing more, and with one left meanwhile, the next operation would fail.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from stepscope.core.plugin import Patch
from stepscope.tracker._torch import internals

_open_calls: set[FrameType] = set()


def keep_modes_past_return() -> None:
    """Have the change just made to this thread's modes outlast the compiled calls under way."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if internals.is_compiled_call(frame):
            _open_calls.add(frame)
            _returns.apply()
        frame = frame.f_back


def _mend_keys(last_act: Callable[..., Any]) -> Callable[..., Any]:
    def mending(*arguments: object) -> Any:
        if (caller := sys._getframe(1)) in _open_calls:
            internals.match_keys_to_modes()
            _open_calls.remove(caller)
            if not _open_calls:
                _returns.undo()
        return last_act(*arguments)

    return mending


_returns = Patch(*internals.LAST_ACT_OF_COMPILED_CALL, _mend_keys)
