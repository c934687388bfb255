"""Ranges that may overlap, and end on any thread."""

from stepscope.core import plugin
from stepscope.profiling import _listeners
from stepscope.profiling._payloads import plain
from stepscope.profiling._settings import ENABLED
from stepscope.profiling._style import Category, Color, Text, style_of
from stepscope.profiling._torch import do_nothing, traced_as

_closers: dict[int, _listeners.Closer] = {}


@traced_as(lambda *args, **kwargs: 0)
def start_range(
    message: Text = None,
    color: Color = None,
    domain: Text = None,
    category: Category = None,
    payload: object = None,
) -> int:
    """Start a range, and return the id that `end_range` takes. The arguments are `annotate`'s."""
    style = style_of(message, color, domain, category)
    if not ENABLED:
        return 0
    closer = _listeners.open_mirrors(style, payload, True) if _listeners.is_mirroring() else None
    is_wanted = payload is not None and plugin.is_recording()
    range_id = plugin.start(style.label, plain(payload) if is_wanted else None)
    if closer:
        _closers[range_id] = closer
    return range_id


@traced_as(do_nothing)
def end_range(range_id: int | None) -> None:
    """End a started range, from any thread. Given None, or a range that has ended, do nothing."""
    if range_id is not None and not isinstance(range_id, int):
        raise TypeError(f"range_id must be what start_range() returned, not {range_id!r}")
    if range_id:
        plugin.stop(range_id)
        if closer := _closers.pop(range_id, None):
            closer()
