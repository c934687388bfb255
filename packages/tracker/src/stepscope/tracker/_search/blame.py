"""Walking back from a non-finite value to the operation that made it.

The first non-finite value of a run proves nothing, since healthy models are full of −inf masks.
So the walk starts at the bad result, and follows only the inputs that can explain it.
"""

import math
from collections import deque
from dataclasses import replace

from stepscope.tracker._model.history import CHANGED, Op, Range, Value
from stepscope.tracker._model.regions import contents
from stepscope.tracker._search.nan_path import NanPath

# Operations through which a program puts an infinity in place on purpose.
_FILLS = ("fill", "full", "scalar_tensor", "where", "pad", "scatter", "threshold")
_ADDS = ("add", "baddbmm", "to", "clone")
_MIXES = ("mm", "matmul", "linear", "convolution", "norm")


class Tracer:
    """Answers questions about one history, and remembers what it has worked out."""

    def __init__(self) -> None:
        self._parents: dict[Value, list[Value]] = {}
        self._masks: dict[Value, bool] = {}

    def trace(self, bad: Value) -> NanPath:
        """The path that ends in `bad`. Of several origins, the earliest takes the blame."""
        starts = self._bad_contents(bad)
        towards: dict[Value, Value | None] = dict.fromkeys(starts)
        waiting, firsts = deque(starts), []
        # Values on their way into a softmax or the like, to which their −inf would do no harm.
        sheltered: set[Value] = set()
        while waiting:
            value = waiting.popleft()
            causes = self._causes(value)
            if not causes:
                firsts.append(value)
            for cause in causes:
                if cause not in towards:
                    towards[cause] = value
                    waiting.append(cause)
                    if _shelters(value, value in sheltered):
                        sheltered.add(cause)
        harmful = [v for v in firsts if not (v in sheltered and _only_minus_infinity(v))]
        firsts = harmful or firsts
        first, *others = sorted(firsts, key=lambda value: value.op.index if value.op else -1)
        path = [first]
        while (following := towards[path[-1]]) is not None:
            path.append(following)
        return NanPath(tuple(path), self._mask_read_by(first), tuple(others))

    def is_mask(self, value: Value) -> bool:
        """Whether every infinity in `value` was put there on purpose."""
        waiting = [value]
        while waiting:
            top = waiting[-1]
            if top in self._masks:
                waiting.pop()
            elif _range(top).nan:
                self._masks[top] = False
            elif unknown := [p for p in self._bad_parents(top) if p not in self._masks]:
                waiting += unknown
            else:
                self._masks[top] = self._judge_mask(top)
        return self._masks[value]

    def _judge_mask(self, value: Value) -> bool:
        op, span = value.op, _range(value)
        if op is None or value.from_outside:
            weight = value.name is not None and value.name.role == "weight"
            return not weight and span.low == -math.inf and span.high in (0, -math.inf)
        parents = self._bad_parents(value)
        meant = {end for parent in parents for end in _range(parent).infinities}
        if op.constant is not None and any(word in op.name for word in _FILLS):
            meant.add(op.constant)
        return span.infinities <= meant and all(self._masks[parent] for parent in parents)

    def _causes(self, value: Value) -> list[Value]:
        """The inputs that passed their NaN or Inf on to `value`. With none, it was made there."""
        if value.op is None:
            return []
        if self.is_mask(value):  # It was asked about itself, so the mask is the answer.
            return self._bad_parents(value)
        harmless_from = _takes_minus_infinity_from(value.op)
        # What is convolved or multiplied by a matrix is data, however like a mask it looks.
        mixes = any(word in value.op.name for word in _MIXES) and value.op.name != "baddbmm"
        suspects = [
            parent
            for position, read in _bad_reads(value.op)
            if not (position >= harmless_from and _only_minus_infinity(read))
            for parent in self._bad_contents(read)
            if not self.is_mask(parent) or (mixes and parent.from_outside)
        ]
        alike = [parent for parent in suspects if _range(parent).nan == _range(value).nan]
        return alike or suspects

    def _mask_read_by(self, value: Value) -> Value | None:
        mask = None
        while parents := self._bad_parents(mask or value):
            mask = parents[0]
        return mask

    def _bad_parents(self, value: Value) -> list[Value]:
        if value not in self._parents:
            reads = _bad_reads(value.op) if value.op else []
            self._parents[value] = [part for _, read in reads for part in self._bad_contents(read)]
        return self._parents[value]

    def _bad_contents(self, bad: Value) -> list[Value]:
        parts = contents(bad)
        if measured := [part for part in parts if part.bad]:
            return measured
        # Memory that was only ever read through a view has no range but the view's.
        unmeasured = [replace(part, range=bad.range) for part in parts if part.range is None]
        # Loading and deep copies move whole storages, as bytes.
        as_bytes = any(part.spec.dtype != bad.spec.dtype for part in parts)
        outside = Value(None, bad.spec, bad.range, bad.name if as_bytes else CHANGED)
        return [outside] if as_bytes or not unmeasured else unmeasured


def _bad_reads(op: Op) -> list[tuple[int, Value]]:
    """The inputs whose NaN or Inf the operation used, with their positions."""
    return [(at, read) for at, read in enumerate(op.inputs) if read.bad and at != op.unused]


def _takes_minus_infinity_from(op: Op) -> int:
    """The position from which on −inf is an ordinary input to `op`."""
    gradient = "backward" in op.name  # Then the incoming gradient comes first.
    if "attention" in op.name:
        return 3 + gradient
    if "softmax" in op.name or op.name.rstrip("_") in ("exp", "exp2", "logsumexp", "sigmoid"):
        return 0 + gradient
    return len(op.inputs)


def _shelters(value: Value, sheltered: bool) -> bool:
    """Whether −inf in the causes of `value` is harmless, given whether it is in `value`."""
    assert value.op is not None, "only an operation's result has causes"
    if _takes_minus_infinity_from(value.op) == 0:
        return True
    # Other operations, such as a product with 0, may turn −inf into something worse.
    return sheltered and (_only_minus_infinity(value) or value.op.name.rstrip("_") in _ADDS)


def _only_minus_infinity(value: Value) -> bool:
    return _range(value).infinities == {-math.inf}


def _range(value: Value) -> Range:
    assert value.range is not None, "only measured values are bad"
    return value.range
