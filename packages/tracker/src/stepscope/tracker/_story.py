"""Telling a trail as a short story."""

from stepscope.tracker import _wording as say
from stepscope.tracker._history import Op, Value
from stepscope.tracker._legs import legs
from stepscope.tracker._reason import reason
from stepscope.tracker._trail import Trail, arrival, first_operation, maker, spoiled_state

MOST_INPUTS = 4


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
    if way := [leg.title for leg in legs(trail)] + ([target] if target else []):
        rows.append(("spread", " → ".join(way)))
    rows += [("note", note) for note in _notes(trail)]
    lines = [headline(trail), *(f"  {label:<8} {text}" for label, text in rows)]
    return say.printable("\n".join(lines))


def _whereabouts(op: Op) -> list[tuple[str, str]]:
    site = op.site
    rows = [("module", say.module(op.call))] if op.call else []
    for label, location in ("line", site.location), ("within", site.library_location):
        if location:
            rows.append((label, location))
            if text := say.code(location):
                rows.append(("", text))
    when = site.phase + (f", in its {op.name}" if site.gradient_of else "")
    rows.append(("phase", when if site.step is None else f"{when}, step {site.step}"))
    if site.options:
        rows.append(("options", say.options(site.options)))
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
    if say.badness(trail.path[0].range) != "NaN":
        turned = next((v for v in trail.path if v.op and v.range and v.range.nan), None)
        if turned:
            notes.append(f"it became NaN through {_birth(turned)}")
    if maker(trail) and (state := spoiled_state(trail)):
        notes.append(f"it was written into the {state.role} {state.path}".strip())
    phases = [value.op.site.phase for value in trail.path if value.op]
    if phases and (phases[0], phases[-1]) == ("forward", "backward"):
        notes.append("backward reads forward results, even those that `where` or a mask left out")
    if trail.others:
        second, *rest = dict.fromkeys(map(_birth, trail.others))
        notes.append(f"a second origin is {second}" + (f", with {len(rest)} more" if rest else ""))
    return notes
