"""Choosing what a picture of a program shows: which modules are open, and which edges are cut."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from stepscope.tracker._drawing.long_edges import edges_to_cut, rows_of
from stepscope.tracker._drawing.outline import Outline, Part
from stepscope.tracker._drawing.selection import Selection
from stepscope.tracker._model.history import Op, Value

MOST_NODES = 60
# A chain of 60 nodes is within the count, and still too tall to take in.
_MOST_ROWS = 20

# A closed part, an input, or the name of a result.
Item = Part | Value | str


@dataclass(frozen=True)
class Layout:
    """What is drawn, for one choice of open parts. `cut` edges are drawn as notes."""

    opened: frozenset[Part]
    items: list[Item]
    edges: list[tuple[Item, Item]]
    cut: list[tuple[Item, Item]]
    rows: int

    @property
    def size(self) -> int:
        return len(self.items) + len({head for _, head in self.cut})


class Overview:
    """The selected operations, as a tree of modules that can be open or closed."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._wanted = selection.expanded
        self.outline = Outline(selection.reads, self._traits)
        self._links: list[tuple[Op | Value, Op | str]] = [
            (maker or value, reader) for value, maker, reader in self.outline.connections()
        ]
        for name, parts in selection.results.items():
            self._links += [(self.outline.shown(p.op) if p.op else p, name) for p in parts]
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

    def _traits(self, op: Op) -> Hashable:
        made = self._selection.made[op]
        sizes = tuple(weight.value.spec.shape for weight in self._selection.weights[op])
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
        items: list[Item] = [*inputs, *closed, *self._selection.results]
        row = rows_of(items, edges)
        long = edges_to_cut(edges, row, inputs)
        whole, cut = [e for e in edges if e not in long], [e for e in edges if e in long]
        return Layout(opened, items, whole, cut, max(row.values(), default=0) + 1)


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
