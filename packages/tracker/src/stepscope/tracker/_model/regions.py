"""Seeing through views: which writes a tensor's memory really holds."""

from stepscope.tracker._model.history import Spec, Value


def extent(spec: Spec) -> range:
    """The bytes of its storage from a tensor's first element to its last."""
    if spec.strides is None or 0 in spec.shape:
        return range(0)
    last = sum((size - 1) * stride for size, stride in zip(spec.shape, spec.strides, strict=True))
    return range(spec.offset * spec.itemsize, (spec.offset + last + 1) * spec.itemsize)


def may_overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def contents(value: Value) -> list[Value]:
    """The computed or outside values that `value` shows: itself, unless it is a view or a merge.

    This is exact. A write to ``x[:, 0]`` is no part of ``x[:, 1]``, and nor is one that a later
    write has covered.
    """
    found: list[Value] = []
    wanted, bounds, unexplained = value.spec, extent(value.spec), None
    while (op := value.op) is not None and op.role != "compute":
        value, *writes = op.inputs
        for write in reversed(writes if op.role == "merge" else []):
            if not may_overlap(bounds, extent(write.spec)):
                continue
            if unexplained is None:
                unexplained = _bytes(wanted)
            if shared := unexplained & _bytes(write.spec):
                found.append(write)
                unexplained ^= shared
                if not unexplained:
                    return found[::-1]
    return [value, *found[::-1]]


def _bytes(spec: Spec) -> int:
    """The bytes of its storage that a tensor covers, as the bits of an integer."""
    bits = (1 << spec.itemsize) - 1
    for stride, size in sorted(zip(spec.strides or (), spec.shape, strict=True)):
        copies = 1
        while copies < size:
            more = min(copies, size - copies)
            bits |= bits << (more * stride * spec.itemsize)
            copies += more
    return bits << (spec.offset * spec.itemsize)
