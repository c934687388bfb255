"""Saying how many weights a box reads, and whether its module runs again with the same ones."""

import math
from collections import Counter
from collections.abc import Iterable

from stepscope.tracker._drawing.outline import Part
from stepscope.tracker._drawing.selection import Selection, Weight
from stepscope.tracker._model.history import Op, Value

# A weight, and the path of the module that read it.
Use = tuple[Weight, str | None]


class WeightCounts:
    """A weight that ties two modules, such as an embedding and a head, is counted in both."""

    def __init__(self, selection: Selection) -> None:
        self._weights = selection.weights
        self._all_uses = self._uses(selection.reads)
        self._all_slices = _slices(self._all_uses)

    def describe(self, part: Part) -> str:
        """Such as ``6.4k weights, shared``, or nothing if `part` reads none."""
        uses = self._uses(part.ops)  # Of a folded part, those of its first repeat.
        total = _size(weight.value for weight, _ in uses)
        shared = _size(use[0].value for use, count in uses.items() if self._all_uses[use] > count)
        if not total:
            return ""
        text = f"{_rounded(total)} weights"
        if shared == total:
            return f"{text}, shared"
        # Repeats that each take a slice of one tensor have that tensor between them.
        if part.repeats > 1 and all(self._all_slices[key] == n for key, n in _slices(uses).items()):
            text += " each"
        return f"{text}, {_rounded(shared)} of them shared" if shared else text

    def _uses(self, ops: Iterable[Op]) -> Counter[Use]:
        paths = ((op, op.call.path if op.call else None) for op in ops)
        return Counter((weight, path) for op, path in paths for weight in self._weights[op])


def _slices(uses: Iterable[Use]) -> Counter[tuple[Value, str | None]]:
    return Counter((weight.value, path) for weight, path in uses)


def _size(weights: Iterable[Value]) -> int:
    return sum(math.prod(weight.spec.shape) for weight in set(weights))


def _rounded(number: int) -> str:
    for unit, size in ("B", 1e9), ("M", 1e6), ("k", 1e3):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return str(number)
