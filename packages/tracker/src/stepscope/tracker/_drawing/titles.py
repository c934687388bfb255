"""Saying what a closed part holds."""

import itertools
import re

from stepscope.tracker._drawing.outline import Part
from stepscope.tracker._drawing.selection import Selection
from stepscope.tracker._model.history import Call, Op

_CONTAINER = "Sequential"
_SHORT = {"BatchNorm": "BN", "SyncBatchNorm": "BN", "LayerNorm": "LN", "GroupNorm": "GN"}
_MOST_LAYERS = 6
_MOST_LISTED = 3
_MAIN_WORK = re.compile(r"mm|matmul|conv|attention|softmax")


def title_of(part: Part, selection: Selection) -> tuple[str, str]:
    """The title of a closed part, and a line that lists its layers if they form a short chain."""
    if not part.children:
        return _operation(part.ops[0]), ""
    if part.call is None:
        return _listing(part, selection), ""
    layers = [list(ops) for _, ops in itertools.groupby(part.ops, lambda op: _layer(op, part))]
    names = [_short_name(_layer(ops[0], part)) for ops in layers]
    chain, whole = _chain(names)
    if part.call.kind == _CONTAINER:
        return (f"({chain})" if part.repeats > 1 and len(names) > 1 else chain), ""
    holds_modules = any(isinstance(_layer(ops[0], part), Call) for ops in layers)
    listed = whole and holds_modules and len(layers) > 1 and _is_chain(layers, selection)
    return part.call.kind, chain if listed else ""


def _layer(op: Op, part: Part) -> Call | Op:
    """The outermost module inside `part`, other than a mere container, that ran `op`; or `op`."""
    outward = reversed(op.call.lineage() if op.call else [])
    inside = list(itertools.takewhile(lambda call: call is not part.call, outward))[::-1]
    return next((call for call in inside if call.kind != _CONTAINER), op)


def _short_name(layer: Call | Op) -> str:
    if isinstance(layer, Op):
        return _operation(layer)
    name = re.sub(r"(?<=.)[123]d$", "", layer.kind)
    return _SHORT.get(name, name)


def _operation(op: Op) -> str:
    return op.name.removeprefix("mkldnn_")


def _chain(names: list[str]) -> tuple[str, bool]:
    """Such as ``(Conv → BN → ReLU) × 2 → MaxPool``, and whether that names every layer."""
    pieces: list[str] = []
    length = start = 0
    while start < len(names):
        period, repeats = _repetition(names, start)
        unit = " → ".join(names[start : start + period])
        if length + period > _MOST_LAYERS:
            return " → ".join([*pieces[:3], "…", names[-1]]), False
        pieces.append(f"{f'({unit})' if period > 1 else unit} × {repeats}" if repeats > 1 else unit)
        length, start = length + period, start + period * repeats
    return " → ".join(pieces), True


def _repetition(names: list[str], start: int) -> tuple[int, int]:
    """The period and count of the longest run of repeats that begins at `start`."""
    best = 1, 1
    for period in range(1, _MOST_LAYERS + 1):
        end = min(start + period, len(names))
        while names[end : end + period] == names[start : start + period]:
            end += period
        if end - start > max(period, best[0] * best[1]):
            best = period, (end - start) // period
    return best


def _is_chain(layers: list[list[Op]], selection: Selection) -> bool:
    """Whether each layer reads the one before it, and nothing else."""
    for before, layer in itertools.pairwise(layers):
        sources = {value.op for op in layer for value in selection.reads[op]} - set(layer)
        if not sources or not sources <= set(before):
            return False
    return True


def _listing(part: Part, selection: Selection) -> str:
    """The kinds of module or operation in `part`. Of many, those that do the main work."""
    weighty: dict[str, bool] = {}
    for child in part.children:
        first = child.ops[0]
        name = title_of(child, selection)[0] if child.call else _operation(first)
        does_work = child.call or selection.weights[first] or _MAIN_WORK.search(name)
        weighty[name] = weighty.get(name) or bool(does_work)
    names = list(weighty)
    if len(names) <= _MOST_LISTED:
        return ", ".join(names)
    if main := [name for name in names if weighty[name]]:
        return ", ".join([*main[: _MOST_LISTED - 1], "…"])
    return f"{names[0]}, …, {names[-1]}"
