"""The path from a bad value's origin to where it was seen, and the facts that it gives."""

from dataclasses import dataclass, replace

from stepscope.tracker._model.history import Name, Op, Range, Value


@dataclass(frozen=True)
class NanPath:
    """How a bad value arose.

    `values` runs from the value that was first bad to the one asked about. `mask` is the source of
    a harmless infinity that the first one's operation read. `others` are further first values.
    """

    values: tuple[Value, ...]
    mask: Value | None = None
    others: tuple[Value, ...] = ()


def maker(nan_path: NanPath) -> Op | None:
    """The operation to blame, or None if the value was bad when it came in."""
    first = nan_path.values[0]
    return None if first.from_outside else first.op


def first_operation(nan_path: NanPath) -> Op | None:
    """The maker, or else the first operation to use the bad value."""
    return maker(nan_path) or next(
        (v.op for v in (*nan_path.values[1:], nan_path.values[0]) if v.op), None
    )


def spoiled_state(nan_path: NanPath) -> Name | None:
    """The first weight or buffer that held the bad value on its way."""
    first, *later = nan_path.values
    names = [first.name]
    for value in later:
        names += [read.known_as() for read in (value.op.inputs if value.op else ()) if read.bad]
        names.append(value.name)
    return next((name for name in names if name and name.role in ("weight", "buffer")), None)


def arrival(nan_path: NanPath) -> Name:
    """What a value that no tracked operation made came in as."""
    first = nan_path.values[0]
    if first.name:
        return first.name
    # Loading a checkpoint copies values from outside into the weights.
    copied = [value.op.name for value in nan_path.values[1:2] if value.op] in (["copy_"], ["fill_"])
    return (spoiled_state(nan_path) if copied else None) or Name("input")


def summary(nan_path: NanPath) -> Value:
    """A stand-in for the end of `nan_path` that leads to the same origin, and holds no more."""
    first, last = nan_path.values[0], nan_path.values[-1]
    if first.op is not None:
        stubs = tuple(
            replace(read, op=None, range=_range_if_finite(read)) for read in first.op.inputs
        )
        first = replace(first, op=replace(first.op, inputs=stubs))
    if last.op is None or len(nan_path.values) == 1:
        return first
    return replace(last, op=replace(last.op, inputs=(first,)))


def _range_if_finite(read: Value) -> Range | None:
    # A mask cut off from its history would look like a bad input, and take the blame.
    return None if read.bad else read.range
