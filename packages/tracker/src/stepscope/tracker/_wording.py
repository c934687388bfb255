"""The phrases for recorded things that stories and pictures share."""

import linecache
import math
import os

from stepscope.tracker._history import Call, Op, Range, Spec, Value


def shape(spec: Spec) -> str:
    return "×".join(map(str, spec.shape)) or "scalar"


def tensor(spec: Spec) -> str:
    """Such as ``8×16 float32``, with the device unless that is the CPU."""
    return f"{shape(spec)} {spec.dtype}" + ("" if spec.device == "cpu" else f" {spec.device}")


def badness(span: Range | None) -> str:
    if span is None or span.nan:
        return "NaN"
    return "-Inf" if span.infinities == {-math.inf} else "Inf"


def spread(value: Value) -> str:
    """What is known of the numbers in `value`."""
    span = value.range
    if span is None:
        return "range not known"
    if span.nan:
        return "holds NaN"
    if span.low == span.high:
        return f"{'all' if value.spec.shape else 'equal to'} {span.low:.4g}"
    return f"from {span.low:.4g} to {span.high:.4g}"


def source(value: Value) -> str:
    """Such as ``weight fc.bias``, ``result of matmul`` or ``input``."""
    if name := value.known_as():
        return "changed tensor" if name.role == "changed" else f"{name.role} {name.path}".strip()
    while value.op is not None and value.op.role == "view":
        value = value.op.inputs[0]
    if value.op is None or value.op.name == "tensor":
        return "input"
    if value.op.role == "merge":
        return "tensor written in parts"
    return "gradient" if value.op.site.phase == "backward" else f"result of {value.op.name}"


def operation(op: Op) -> str:
    return f"backward of {op.site.gradient_of}" if op.site.gradient_of else op.name


def module(call: Call) -> str:
    return f"{call.path} ({call.kind})" if call.path else call.kind


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def brief(location: str) -> str:
    return os.path.basename(location)


def code(location: str) -> str:
    """The text of the line at ``path:line``, or nothing if it cannot be read."""
    path, _, line = location.rpartition(":")
    text = linecache.getline(path, int(line)).strip()
    return text if len(text) <= 80 else text[:79] + "…"
