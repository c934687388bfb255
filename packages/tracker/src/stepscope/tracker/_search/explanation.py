"""The text that explains where a NaN or Inf came from."""

from stepscope.tracker._model import wording as say
from stepscope.tracker._model.history import Op, Value
from stepscope.tracker._search.nan_path import (
    NanPath,
    arrival,
    first_operation,
    maker,
    spoiled_state,
)
from stepscope.tracker._search.reason import reason
from stepscope.tracker._search.stages import stages

MOST_INPUTS = 4


def headline(nan_path: NanPath) -> str:
    what, op = say.badness(nan_path.values[0].range), maker(nan_path)
    if op is not None:
        return f"{what} made by {'the ' * bool(op.site.gradient_of)}{say.operation(op)}"
    role, path = arrival(nan_path)
    if role == "changed":
        return f"{what} written by untracked code (NumPy, another thread or a custom kernel)"
    if path:
        return f"{what} was already in the {role} {path}"
    return f"{what} was already in {'an' if role == 'input' else 'a'} {role}"


def explain(nan_path: NanPath, target: str | None) -> str:
    """`target` names the tensor at the end of the path."""
    first, op = nan_path.values[0], maker(nan_path)
    rows: list[tuple[str, str]] = []
    if why := reason(nan_path):
        rows.append(("why", why))
    if op is not None:
        rows += _location_rows(op)
        rows += [("read", _describe(read)) for read in op.inputs[:MOST_INPUTS]]
        rows.append(("made", f"{say.tensor(first.spec)}, {say.spread(first)}"))
    else:
        rows.append(("value", f"{say.tensor(first.spec)}, {say.spread(first)}"))
        if user := first_operation(nan_path):
            rows += [("used by", say.operation(user)), *_location_rows(user)]
    if nan_path.mask is not None:
        rows.append(
            (
                "mask",
                f"its {say.badness(nan_path.mask.range)} is from {_describe_source(nan_path.mask)}",
            )
        )
    if way := [stage.title for stage in stages(nan_path)] + ([target] if target else []):
        rows.append(("spread", " → ".join(way)))
    rows += [("note", note) for note in _notes(nan_path)]
    lines = [headline(nan_path), *(f"  {label:<8} {text}" for label, text in rows)]
    return say.printable("\n".join(lines))


def _location_rows(op: Op) -> list[tuple[str, str]]:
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


def _describe_source(value: Value) -> str:
    if value.op is None:
        return f"the {say.source(value)} ({say.tensor(value.spec)})"
    op = value.op
    inside = f" in {say.module(op.call)}" if op.call and op.call.path else ""
    return f"{say.operation(op)}{inside} at {op.site.library_location or op.site.location}"


def _notes(nan_path: NanPath) -> list[str]:
    notes = []
    if say.badness(nan_path.values[0].range) != "NaN":
        turned = next((v for v in nan_path.values if v.op and v.range and v.range.nan), None)
        if turned:
            notes.append(f"it became NaN through {_describe_source(turned)}")
    if maker(nan_path) and (state := spoiled_state(nan_path)):
        notes.append(f"it was written into the {state.role} {state.path}".strip())
    phases = [value.op.site.phase for value in nan_path.values if value.op]
    if phases and (phases[0], phases[-1]) == ("forward", "backward"):
        notes.append("backward reads forward results, even those that `where` or a mask left out")
    if nan_path.others:
        second, *rest = dict.fromkeys(map(_describe_source, nan_path.others))
        notes.append(f"a second origin is {second}" + (f", with {len(rest)} more" if rest else ""))
    return notes
