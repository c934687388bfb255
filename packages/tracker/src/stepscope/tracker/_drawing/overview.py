"""Choosing what a picture of a program shows: which modules are open, and which edges are cut."""

import fnmatch
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from stepscope.tracker._drawing.outline import Outline, Part, Reads
from stepscope.tracker._model.history import Op, Value
from stepscope.tracker._model.regions import contents

MOST_NODES = 60
# A chain of 60 nodes is within the count, and still too tall to take in.
_MOST_ROWS = 20
_LONGEST_EDGE = 9

# A closed part, an input, or the name of a result.
Item = Part | Value | str


@dataclass(frozen=True)
class Layout:
    """What is drawn, for one choice of open parts. `cut` edges are too long to draw whole."""

    opened: frozenset[Part]
    items: list[Item]
    edges: list[tuple[Item, Item]]
    cut: list[tuple[Item, Item]]
    rows: int

    @property
    def size(self) -> int:
        return len(self.items) + len(self.cut)


class Overview:
    """The operations that made `values`, or only those that `results` derive from."""

    def __init__(
        self, values: Sequence[Value], results: Sequence[tuple[str, Value]], expand: Iterable[str]
    ) -> None:
        self.results = dict(results)
        self.made: dict[Op, Value] = {}
        for value in values:
            if value.op is not None and value.op.role == "compute":
                self.made.setdefault(value.op, value)
        self.weights: dict[Op, list[Value]] = {}
        reads = self._select()
        self._wanted = _expanded(list(reads), [expand] if isinstance(expand, str) else list(expand))
        self.outline = Outline(reads, self._traits)
        self._links: list[tuple[Op | Value, Op | str]] = [
            (maker or value, reader) for value, maker, reader in self.outline.connections()
        ]
        for name, result in results:
            self._links += [
                (self.outline.shown(part.op) if part.op in reads else part, name)
                for part in contents(result)
            ]
        self._links = list(dict.fromkeys(self._links))

    def choose(self, depth: int | None) -> Layout:
        """Open modules down to `depth`, or else as far as fits; and those asked for besides."""
        if depth is not None and depth < 0:
            raise ValueError(f"depth must be 0 or more, not {depth}")
        opened = set(self._fit() if depth is None else _down_to(self.outline.root, depth))
        waiting = [self.outline.root]
        while waiting:
            part = waiting.pop()
            opened.add(part)
            waiting += [c for c in part.children if c.children and self._wanted & set(c.ops)]
        return self._lay_out(frozenset(opened))

    def _select(self) -> Reads:
        if self.results:
            parts = [part for result in self.results.values() for part in contents(result)]
            waiting = [part.op for part in parts if part.op]
        else:
            waiting = [op for op, made in self.made.items() if _is_forward_work(op, made)]
        reads: Reads = {}
        while waiting:
            if (op := waiting.pop()) in reads:
                continue
            reads[op], self.weights[op] = [], []
            for read in op.inputs:
                name = read.known_as()
                if name is None or name.role not in ("weight", "buffer"):
                    reads[op] += [part for part in contents(read) if _worth_showing(part)]
                elif name.role == "weight":
                    self.weights[op] += contents(read)[:1]
            waiting += [part.op for part in reads[op] if part.op]
        return {op: reads[op] for op in sorted(reads, key=lambda op: op.index)}

    def _traits(self, op: Op) -> Hashable:
        made = self.made[op]
        sizes = tuple(weight.spec.shape for weight in self.weights[op])
        return (
            op.name,
            op.site.phase,
            sizes,
            made.spec.shape,
            made.spec.dtype,
            made.bad,
            op in self._wanted,
        )

    def _fit(self) -> frozenset[Part]:
        """Open whole levels while they fit, so that like looks like like."""
        root = self.outline.root
        layout, level = self._lay_out(frozenset([root])), root.children
        while level := [part for part in level if _opens_unasked(part, root)]:
            choices = [level]
            if layout.rows <= _MOST_ROWS / 2:  # There is room to spare: try a class at a time.
                kinds = defaultdict(list)
                for part in level:
                    kinds[part.call and part.call.kind].append(part)
                choices += sorted(kinds.values(), key=lambda parts: -sum(map(_bulk, parts)))
            for parts in choices:
                if not layout.opened.issuperset(parts):
                    trial = self._lay_out(layout.opened.union(parts))
                    # Where the choice is a tall picture or next to nothing, the tall one wins.
                    if trial.size <= MOST_NODES and (trial.rows <= _MOST_ROWS or layout.rows <= 5):
                        layout = trial
            level = [child for part in level if part in layout.opened for child in part.children]
        return layout.opened

    def _lay_out(self, opened: frozenset[Part]) -> Layout:
        closed = list(_closed(self.outline.root, opened))
        holder: dict[Op, Item] = {op: part for part in closed for op in part.ops}
        pairs = (
            (
                holder[tail] if isinstance(tail, Op) else tail,
                holder[head] if isinstance(head, Op) else head,
            )
            for tail, head in self._links
        )
        edges = [(tail, head) for tail, head in dict.fromkeys(pairs) if tail is not head]
        inputs = dict.fromkeys(tail for tail, _ in edges if isinstance(tail, Value))
        items: list[Item] = [*inputs, *closed, *self.results]
        row = _rows(items, edges)
        cut = [(tail, head) for tail, head in edges if row[head] - row[tail] > _LONGEST_EDGE]
        whole = [(tail, head) for tail, head in edges if row[head] - row[tail] <= _LONGEST_EDGE]
        return Layout(opened, items, whole, cut, max(row.values(), default=0) + 1)


def _is_forward_work(op: Op, made: Value) -> bool:
    """False for backward and all that it recomputes, and for the setting up of weights."""
    setting_up = "empty" in op.name or (made.name and made.name.role in ("weight", "buffer"))
    return op.site.phase == "forward" and not op.site.recomputed and not setting_up


def _worth_showing(value: Value) -> bool:
    """All but the scalar constants that torch wraps Python's numbers in."""
    op = value.op
    return bool(op is None or op.inputs or value.spec.shape or value.name)


def _expanded(ops: list[Op], patterns: list[str]) -> set[Op]:
    """The operations inside the modules whose paths or classes match."""
    lineages = {call: call.lineage() for call in {op.call for op in ops} if call and patterns}
    calls = {outer for lineage in lineages.values() for outer in lineage}
    chosen = set()
    for pattern in patterns:
        matches = {c for c in calls if fnmatch.fnmatchcase(c.path, pattern) or c.kind == pattern}
        if not matches:
            known = sorted({call.path for call in calls if call.path}, key=lambda p: (len(p), p))
            raise ValueError(
                f"expand={pattern!r} matches no module that ran. Give a class name, or a path "
                f"such as: {', '.join(known[:8]) or '(no module ran)'}"
            )
        chosen |= matches
    return {op for op in ops if op.call and not chosen.isdisjoint(lineages.get(op.call, ()))}


def _opens_unasked(part: Part, root: Part) -> bool:
    """A layer such as `LayerNorm` says more closed than open, unless it is the whole model."""
    whole = len(part.ops) * part.repeats >= len(root.ops) / 2 and not (
        part.call and part.call.parent
    )
    loop = part.call is None and part.repeats > 1
    return bool(part.children) and (whole or loop or _holds_modules(part))


def _holds_modules(part: Part) -> bool:
    return any(child.call or _holds_modules(child) for child in part.children)


def _bulk(part: Part) -> int:
    return len(part.ops) * part.repeats


def _down_to(part: Part, depth: int) -> Iterator[Part]:
    yield part
    for child in part.children:
        if child.children and (depth > 0 or child.call is None):
            yield from _down_to(child, depth - (child.call is not None))


def _closed(part: Part, opened: frozenset[Part]) -> Iterator[Part]:
    for child in part.children:
        yield from _closed(child, opened) if child in opened else [child]


def _rows(items: list[Item], edges: list[tuple[Item, Item]]) -> dict[Item, int]:
    """About where `dot` will put each item: as near to its first reader as it can be."""
    readers = defaultdict(list)
    for tail, head in edges:
        readers[tail].append(head)
    row = dict.fromkeys(items, 0)
    for item in items:
        for reader in readers[item]:
            row[reader] = max(row[reader], row[item] + 1)
    for item in reversed(items):
        row[item] = min((row[reader] - 1 for reader in readers[item]), default=row[item])
    return row
