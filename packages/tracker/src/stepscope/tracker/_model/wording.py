"""The phrases for recorded things that explanations and pictures share."""

import linecache
import math
import os
from collections.abc import Mapping

from stepscope.tracker._model.history import Call, Op, Range, Spec, Value


def shape(spec: Spec) -> str:
    return "×".join(map(str, spec.shape)) or "scalar"


def tensor(spec: Spec) -> str:
    """Such as ``8×16 float32``, with the device unless that is the CPU."""
    return f"{shape(spec)} {spec.dtype}" + ("" if spec.device == "cpu" else f" {spec.device}")


def badness(ends: Range | None) -> str:
    if ends is None or ends.nan:
        return "NaN"
    return "-Inf" if ends.infinities == {-math.inf} else "Inf"


def spread(value: Value) -> str:
    """What is known of the numbers in `value`."""
    ends = value.range
    if ends is None:
        return "empty" if 0 in value.spec.shape else "range not known"
    if ends.nan:
        return "holds NaN"
    if ends.low == ends.high:
        return f"{'all' if value.spec.shape else 'equal to'} {_number(ends.low)}"
    return f"from {_number(ends.low)} to {_number(ends.high)}"


def _number(number: float) -> str:
    """Four digits, with no exponent below a million."""
    return f"{float(f'{number:.4g}'):g}"


def source(value: Value) -> str:
    """Such as ``weight fc.bias``, ``result of matmul`` or ``input``."""
    while not value.name and value.op and (value.op.role == "view" or value.op.name == "to"):
        value = value.op.inputs[0]
    if name := value.known_as():
        return "changed tensor" if name.role == "changed" else f"{name.role} {name.path}".strip()
    if value.op is None or value.from_outside:
        return "input"
    if value.op.role == "merge":
        return "tensor written in parts"
    return f"result of {value.op.name}" + " in backward" * (value.op.site.phase == "backward")


def operation(op: Op) -> str:
    return f"backward of {op.site.gradient_of}" if op.site.gradient_of else op.name


def module(call: Call) -> str:
    return f"{call.path} ({call.kind})" if call.path else call.kind


def options(overrides: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in overrides.items())


def span(first: str, last: str) -> str:
    """Two paths as one, such as ``h.0–11``."""
    stem, dot, _ = first.rpartition(".")
    return first if first == last else f"{first}–{last.removeprefix(stem + dot)}"


def brief(location: str) -> str:
    return os.path.basename(location)


def code(location: str) -> str:
    """The text of the line at ``path:line``, or nothing if it cannot be read."""
    path, _, line = location.rpartition(":")
    text = linecache.getline(path, int(line)).strip()
    return text if len(text) <= 80 else text[:79] + "…"


def printable(text: str) -> str:
    """`text`, with all that a terminal or Graphviz would not show, but newlines, spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
