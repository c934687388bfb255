"""Arranging operations as a tree of modules, in which repeats are folded."""

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from stepscope.tracker._drawing.selection import Reads
from stepscope.tracker._model.history import Call, Op, Value

_LONGEST_PERIOD = 24
_MOST_CHILDREN = 40
_MOST_LOOSE = 3


@dataclass(eq=False)
class Part:
    """An operation (with no children), a module call, or a bundle of neighbouring parts.

    A folded part holds the first of its `repeats`, and `last` is the final one's call.
    """

    ops: list[Op]
    call: Call | None = None
    children: list["Part"] = field(default_factory=list)
    repeats: int = 1
    last: Call | None = None


@dataclass(frozen=True)
class Twin:
    """The operation that stands for a folded one, and the indices at which both spans start."""

    op: Op
    fold_start: int
    repeat_start: int


class Outline:
    """`reads` gives each operation's inputs, in the order in which the operations ran.

    Operations are alike when `traits` says so.
    """

    def __init__(self, reads: Reads, traits: Callable[[Op], Hashable]) -> None:
        self._reads, self._traits = reads, traits
        self._numbers: dict[Hashable, int] = {}
        self._signatures: dict[Part, int] = {}
        self._twins: dict[Op, Twin] = {}
        self.root = _nest(list(reads))
        self._arrange(self.root)

    def connections(self) -> list[tuple[Value, Op | None, Op]]:
        """Each value read, with its maker and its reader as they stand after folding."""
        found = []
        for op, values in self._reads.items():
            for value in values:
                reader, maker = op, value.op if value.op in self._reads else None
                while twin := self._twins.get(reader):
                    if maker and twin.fold_start <= maker.index < twin.repeat_start:
                        break  # One repeat feeds the next, which the count already says.
                    if maker and maker.index >= twin.repeat_start:
                        maker = self._twins[maker].op
                    reader = twin.op
                else:
                    found.append((value, maker and self.shown(maker), reader))
        return found

    def shown(self, op: Op) -> Op:
        """The operation that stands for `op` after folding."""
        while twin := self._twins.get(op):
            op = twin.op
        return op

    def _arrange(self, part: Part) -> None:
        part.children = self._fold(part.children)
        for child in part.children:
            if child.children:
                self._arrange(child)
        if any(child.call for child in part.children):
            part.children = self._bundle_loose(part.children)
        while len(part.children) > _MOST_CHILDREN:
            size = min(_MOST_CHILDREN, len(part.children) // (_MOST_CHILDREN // 4))
            starts = range(0, len(part.children), size)
            part.children = [_bundle(part.children[start : start + size]) for start in starts]

    def _fold(self, parts: list[Part]) -> list[Part]:
        signatures = [self._signature(part) for part in parts]
        folded, start = [], 0
        while start < len(parts):
            period, repeats = self._repetition(parts, signatures, start)
            starts = range(start, start + period * repeats, period)
            units = [parts[first : first + period] for first in starts]
            folded.append(self._join(units) if repeats > 1 else parts[start])
            start += period * repeats
        return folded

    def _repetition(self, parts: list[Part], signatures: list[int], start: int) -> tuple[int, int]:
        """The period and count of the longest run of repeats, each feeding the next."""
        best = 1, 1
        for period in range(1, _LONGEST_PERIOD + 1):
            unit, end = signatures[start : start + period], start + period
            while signatures[end : end + period] == unit and self._feeds(
                parts[end - period : end], parts[end : end + period]
            ):
                end += period
            repeats = (end - start) // period
            # Folding a pair of bare operations would hide more than it saves.
            enough = 2 if any(part.call for part in parts[start : start + period]) else 3
            if repeats >= enough and end - start > best[0] * best[1]:
                best = period, repeats
        return best

    def _feeds(self, earlier: list[Part], later: list[Part]) -> bool:
        first, last = earlier[0].ops[0].index, earlier[-1].ops[-1].index
        values = (value for part in later for op in part.ops for value in self._reads[op])
        return any(value.op and first <= value.op.index <= last for value in values)

    def _join(self, units: list[list[Part]]) -> Part:
        kept = _bundle(units[0])
        if not kept.children:
            kept = Part(kept.ops, children=[kept])
        for unit in units[1:]:
            ops = [op for part in unit for op in part.ops]
            for op, twin in zip(ops, kept.ops, strict=True):
                self._twins[op] = Twin(twin, kept.ops[0].index, ops[0].index)
        kept.repeats, kept.last = len(units), units[-1][-1].call
        return kept

    def _signature(self, part: Part) -> int:
        if part not in self._signatures:
            if part.children:
                inner = tuple(map(self._signature, part.children))
                key: Hashable = part.call and part.call.kind, inner
            else:
                key = self._traits(part.ops[0])
            self._signatures[part] = self._numbers.setdefault(key, len(self._numbers))
        return self._signatures[part]

    def _bundle_loose(self, parts: list[Part]) -> list[Part]:
        """Between modules, many connected operations (making a mask, say) become one part."""
        bundled: list[Part] = []
        for loose, run in itertools.groupby(parts, lambda part: not part.children):
            for group in self._connected(list(run)) if loose else [list(run)]:
                bundled += [_bundle(group)] if loose and len(group) > _MOST_LOOSE else group
        return bundled

    def _connected(self, run: list[Part]) -> list[list[Part]]:
        groups = {part.ops[0]: [part] for part in run}
        for part in run:
            for value in self._reads[op := part.ops[0]]:
                if value.op in groups and groups[value.op] is not groups[op]:
                    small, large = sorted([groups[value.op], groups[op]], key=len)
                    large += small
                    groups.update({member.ops[0]: large for member in small})
        distinct = {id(group): group for group in groups.values()}.values()
        return [sorted(group, key=lambda part: part.ops[0].index) for group in distinct]


def _bundle(parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    return Part([op for part in parts for op in part.ops], children=parts)


def _nest(ops: list[Op]) -> Part:
    """Each part covers consecutive operations, so closing one can never make a cycle."""
    root = Part(ops)
    stack: list[Part] = []
    for (call, phase), run in itertools.groupby(ops, lambda op: (op.call, op.site.phase)):
        lineage = call.lineage() if call else []
        kept = 0
        for part, outer in zip(stack, lineage, strict=False):
            if part.call is not outer or part.ops[0].site.phase != phase:
                break
            kept += 1
        del stack[kept:]
        for inner in lineage[kept:]:
            (stack[-1] if stack else root).children.append(part := Part([], inner))
            stack.append(part)
        for op in run:
            (stack[-1] if stack else root).children.append(Part([op]))
            for part in stack:
                part.ops.append(op)
    return root
