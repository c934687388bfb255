"""Telling a trail as a short story."""

import itertools
import math
from typing import NamedTuple

from stepscope.tracker import _wording as say
from stepscope.tracker._blame import Trail
from stepscope.tracker._history import Call, Name, Op, Range, Value

MOST_INPUTS = 4
_MOST_LEGS = 8
_PREFIXES = {"forward": "", "backward": "backward of ", "optimizer": "the optimizer's "}
_LARGEST = {"float16": "65504", "bfloat16": "3.4e+38", "float32": "3.4e+38", "float64": "1.8e+308"}
_GROWING = {"exp", "exp2", "expm1", "cosh", "sinh", "mul", "add", "sub", "sum", "prod", "cumprod"}
_GROWING |= {"mm", "bmm", "addmm", "baddbmm", "linear", "matmul", "convolution", "to", "copy"}
_GROWING |= {"addcmul"}
_DOMAINS = {
    **dict.fromkeys(["log", "log2", "log10", "sqrt", "rsqrt"], (0.0, math.inf)),
    **dict.fromkeys(["acos", "asin", "atanh"], (-1.0, 1.0)),
    "log1p": (-1.0, math.inf),
    "acosh": (1.0, math.inf),
    "logit": (0.0, 1.0),
}


class Leg(NamedTuple):
    """A stretch of the way that a bad value took. `last` is None where legs are left out."""

    title: str
    detail: str
    last: Value | None


def maker(trail: Trail) -> Op | None:
    """The operation to blame, or None if the value was bad when it came in."""
    op = trail.path[0].op
    return None if op is None or op.name == "tensor" else op


def spoiled_state(trail: Trail) -> Name | None:
    """The first weight or buffer that held the bad value on its way."""
    first, *later = trail.path
    names = [first.name]
    for value in later:
        names += [read.known_as() for read in (value.op.inputs if value.op else ()) if read.bad]
        names.append(value.name)
    return next((name for name in names if name and name.role in ("weight", "buffer")), None)


def arrival(trail: Trail) -> Name:
    """What a value that no tracked operation made came in as."""
    first = trail.path[0]
    if first.name:
        return first.name
    # Loading a checkpoint copies values from outside into the weights.
    copied = [value.op.name for value in trail.path[1:2] if value.op] in (["copy_"], ["fill_"])
    return (spoiled_state(trail) if copied else None) or Name("input")


def headline(trail: Trail) -> str:
    what, op = say.badness(trail.path[0].range), maker(trail)
    if op is not None:
        return f"{what} made by {'the ' * bool(op.site.gradient_of)}{say.operation(op)}"
    role, path = arrival(trail)
    if role == "changed":
        return f"{what} written by untracked code (NumPy, another thread or a custom kernel)"
    if path:
        return f"{what} was already in the {role} {path}"
    return f"{what} was already in {'an' if role == 'input' else 'a'} {role}"


def reason(trail: Trail) -> str | None:
    """Why the operation failed, where the ranges leave no doubt."""
    op, made = maker(trail), trail.path[0]
    if op is None or made.range is None:
        return None
    name, spans = op.name.rstrip("_"), [read.range for read in op.inputs if read.range]
    if op.constant is not None:
        return f"it was given the Python number {op.constant}"
    if "empty" in name:
        return "its memory was read before it was written, or a custom kernel wrote it"
    if "c10d" in name:
        return "this rank's share was finite, so it came from another rank or the sum overflowed"
    if any(read.bad for read in op.inputs):
        masked_row = name in ("softmax", "log_softmax") and made.range.nan
        return "a row is fully masked: all of it is -inf" if masked_row else None
    if name == "mean" and 0 in op.inputs[0].spec.shape:
        return "the mean of no elements"
    if len(spans) != len(op.inputs) or not spans:
        return None
    return _arithmetic(name, spans, made)


def _arithmetic(name: str, spans: list[Range], made: Value) -> str | None:
    nan = made.range is not None and made.range.nan
    if name in ("nll_loss", "nll_loss2d") and nan and len(spans) == 2:
        return "every target is ignored, so the mean is of no elements"
    if name == "pow" and nan and not made.spec.dtype.startswith("complex"):
        return "a negative number to a fractional power"
    if name in _DOMAINS:
        low, high = _DOMAINS[name]
        if not nan:
            return f"{name} of {low:g}" if high == math.inf else f"{name} of {low:g} or {high:g}"
        if high == math.inf:
            return f"{name} of a {'negative number' if low == 0 else f'number below {low:g}'}"
        return f"{name} of a number outside {low:g} to {high:g}"
    if name in ("div", "reciprocal") and nan:
        return "0 divided by 0"
    if name in ("div", "reciprocal"):
        zero = len(spans) == 2 - (name == "reciprocal") and 0 in (spans[-1].low, spans[-1].high)
        return "division by 0" if zero else "division by 0, or by too small a number"
    if name in _GROWING and not nan and made.spec.dtype in _LARGEST:
        return f"overflow: {made.spec.dtype} ends at {_LARGEST[made.spec.dtype]}"
    return None


def legs(trail: Trail) -> list[Leg]:
    """The way from the origin on. A run of like modules that do not hold it is a single leg."""
    start = trail.path[0].op
    home = {call.path for call in start.call.lineage()} if start and start.call else set()

    def away(op: Op) -> Call | None:
        calls = op.call.lineage() if op.call else []
        return next((call for call in calls if call.path and call.path not in home), None)

    def place(step: tuple[Op, Value]) -> object:
        call = away(step[0])
        return call and (call.kind, call.parent), step[0].site.phase

    found = []
    steps = [(value.op, value) for value in trail.path[1:] if value.op]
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
        found.append(Leg(_PREFIXES[site.phase] + title, detail, values[-1]))
    if len(found) > _MOST_LEGS:
        skipped = Leg(f"… {len(found) - _MOST_LEGS + 1} more …", "", None)
        found[_MOST_LEGS // 2 : 1 - _MOST_LEGS // 2] = [skipped]
    return found


def tell(trail: Trail, target: str | None) -> str:
    """`target` names the tensor at the end of the trail."""
    first, op = trail.path[0], maker(trail)
    rows: list[tuple[str, str]] = []
    if why := reason(trail):
        rows.append(("why", why))
    if op is not None:
        rows += _whereabouts(op)
        rows += [("read", _describe(read)) for read in op.inputs[:MOST_INPUTS]]
        rows.append(("made", f"{say.tensor(first.spec)}, {say.spread(first)}"))
    else:
        rows.append(("value", f"{say.tensor(first.spec)}, {say.spread(first)}"))
        if user := first_operation(trail):
            rows += [("used by", say.operation(user)), *_whereabouts(user)]
    if trail.mask is not None:
        rows.append(("mask", f"its {say.badness(trail.mask.range)} is from {_birth(trail.mask)}"))
    if way := [leg.title for leg in legs(trail)] + [target] * bool(target):
        rows.append(("spread", " → ".join(map(str, way))))
    rows += [("note", note) for note in _notes(trail)]
    lines = [headline(trail), *(f"  {label:<8} {text}" for label, text in rows)]
    return say.printable("\n".join(lines))


def first_operation(trail: Trail) -> Op | None:
    """The maker, or else the first operation to use the bad value."""
    return maker(trail) or next((v.op for v in (*trail.path[1:], trail.path[0]) if v.op), None)


def _whereabouts(op: Op) -> list[tuple[str, str]]:
    site = op.site
    rows = [("module", say.module(op.call))] if op.call else []
    for label, location in ("line", site.location), ("within", site.library_location):
        if location:
            rows += [(label, location), *[("", text) for text in [say.code(location)] if text]]
    when = site.phase + (f", in its {op.name}" if site.gradient_of else "")
    rows.append(("phase", when if site.step is None else f"{when}, step {site.step}"))
    if site.options:
        rows.append(("options", ", ".join(f"{key}={it!r}" for key, it in site.options.items())))
    return rows


def _describe(value: Value) -> str:
    return f"{say.tensor(value.spec)}, {say.spread(value)} ({say.source(value)})"


def _birth(value: Value) -> str:
    if value.op is None:
        return f"the {say.source(value)} ({say.tensor(value.spec)})"
    op = value.op
    inside = f" in {say.module(op.call)}" if op.call and op.call.path else ""
    return f"{say.operation(op)}{inside} at {op.site.library_location or op.site.location}"


def _notes(trail: Trail) -> list[str]:
    notes = []
    ops = [(value.op, value) for value in trail.path if value.op]
    if say.badness(trail.path[0].range) != "NaN":
        turned = next((value for _, value in ops if value.range and value.range.nan), None)
        notes += [f"it became NaN through {_birth(turned)}"] if turned else []
    if maker(trail) and (state := spoiled_state(trail)):
        notes.append(f"it was written into the {state.role} {state.path}".strip())
    if ops and ops[0][0].site.phase == "forward" and ops[-1][0].site.phase == "backward":
        notes.append("backward reads forward results, even those that `where` or a mask left out")
    others = list(dict.fromkeys(map(_birth, trail.others)))
    notes += [f"a second origin is {other}" for other in others[:1]]
    if len(others) > 1:
        notes[-1] += f", with {len(others) - 1} more"
    return notes
