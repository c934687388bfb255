"""Why an operation made a NaN or Inf, judged from its name and its inputs' ranges."""

import math

from stepscope.tracker._model.history import Range, Value
from stepscope.tracker._search.nan_path import NanPath, maker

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


def reason(nan_path: NanPath) -> str | None:
    """Why the operation failed, where the ranges leave no doubt."""
    op, made = maker(nan_path), nan_path.values[0]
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
