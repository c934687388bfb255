"""Shortening the path of a bad value to a few named stages."""

import itertools
from typing import NamedTuple

from stepscope.tracker._model import wording as say
from stepscope.tracker._model.history import Call, Op, Value
from stepscope.tracker._search.nan_path import NanPath

_MOST_STAGES = 8
_PREFIXES = {"forward": "", "backward": "backward of ", "optimizer": "the optimizer's "}


class Stage(NamedTuple):
    """Consecutive operations on the path of a bad value. `last` is None for omitted stages."""

    title: str
    detail: str
    last: Value | None


def stages(nan_path: NanPath) -> list[Stage]:
    """The path from the origin on. A run of like modules that do not hold it is a single stage."""
    start = nan_path.values[0].op
    home = {call.path for call in start.call.lineage()} if start and start.call else set()

    def away(op: Op) -> Call | None:
        calls = op.call.lineage() if op.call else []
        return next((call for call in calls if call.path and call.path not in home), None)

    def place(step: tuple[Op, Value]) -> object:
        call = away(step[0])
        return call and (call.kind, call.parent), step[0].site.phase

    found = []
    steps = [(value.op, value) for value in nan_path.values[1:] if value.op]
    for _, stretch in itertools.groupby(steps, place):
        ops, values = zip(*stretch, strict=True)
        site, first, last = ops[0].site, away(ops[0]), away(ops[-1])
        if first and last:
            title, detail = say.span(first.path, last.path), first.kind
            if title[0].isdigit():  # A bare position in a Sequential says too little.
                title, detail = f"{detail} {title}", ""
        else:
            names = list(dict.fromkeys(op.site.gradient_of or op.name for op in ops))
            title = ", ".join(names if len(names) <= 4 else [*names[:2], "…", names[-1]])
            detail = say.brief(site.library_location or site.location)
        found.append(Stage(_PREFIXES[site.phase] + title, detail, values[-1]))
    if len(found) > _MOST_STAGES:
        skipped = Stage(f"… {len(found) - _MOST_STAGES + 1} more …", "", None)
        found[_MOST_STAGES // 2 : 1 - _MOST_STAGES // 2] = [skipped]
    return found
