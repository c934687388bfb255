"""The picture of a program: titles, colours and frames for what an `Overview` has chosen."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from stepscope.core.plugin import is_user_file
from stepscope.tracker._drawing.outline import Part
from stepscope.tracker._drawing.overview import Item, Overview
from stepscope.tracker._drawing.picture import (
    NEUTRAL,
    PALETTE,
    TAINTED,
    VALUE,
    Edge,
    Frame,
    Look,
    Node,
    Picture,
)
from stepscope.tracker._drawing.selection import Selection
from stepscope.tracker._drawing.titles import title_of
from stepscope.tracker._drawing.weight_counts import WeightCounts
from stepscope.tracker._model import wording as say
from stepscope.tracker._model.history import Call, Site, Value
from stepscope.tracker._search.blame import Tracer

_FRAMES = (Look("#f8f9fb", "#c3cad4"), Look("#ffffff", "#c3cad4"))
_FOLD = Look("#f2f7ff", "#5b8fd9", bold=True)
_STUB = Look("", "", "plain")
_BLUE, _ORANGE, _VIOLET, _TEAL, _YELLOW, _PINK, _GREEN, _ = PALETTE
# The first word that a module's class name holds decides its colour.
_FAMILIES = {
    "norm": _YELLOW,
    "attention": _ORANGE,
    "embed": _PINK,
    "pool": _TEAL,
    **dict.fromkeys(["dropout", "identity", "flatten"], NEUTRAL),
    **dict.fromkeys(["linear", "conv"], _BLUE),
    **dict.fromkeys(["relu", "gelu", "silu", "tanh", "sigmoid", "softmax", "activation"], _GREEN),
}


def overview_picture(
    values: Sequence[Value],
    results: Sequence[tuple[str, Value]],
    depth: int | None,
    expand: Iterable[str],
    *,
    bookkeeping: bool = False,
) -> Picture:
    """A picture of the operations that made `values`, or only those behind `results`.

    `bookkeeping` shows constants and copies too.
    """
    selection = Selection(values, results, expand)
    if not bookkeeping:
        selection.hide_bookkeeping()
    return _Painter(selection, dict(results), depth).picture


class _Painter:
    def __init__(self, selection: Selection, results: dict[str, Value], depth: int | None) -> None:
        overview = Overview(selection)
        self.picture = Picture(narrow="Pass a smaller depth=, a narrower expand=, or of=")
        self._selection, self._results = selection, results
        self._layout, self._tracer = overview.choose(depth), Tracer()
        self._weights = WeightCounts(selection)
        self._many_lines = len({op.site.location for op in selection.reads}) > 1
        self._placed: dict[Item, tuple[int, Frame]] = {}
        self._add_children(overview.outline.root, self.picture.top, "", 0)
        self._add_inputs_and_results()
        self._add_edges()

    def _add_inputs_and_results(self) -> None:
        for item in self._layout.items:
            if isinstance(item, Value):
                title = item.name.path if item.name and item.name.path else "input"
                self._place(item, self._oval(title, item), self.picture.top)
            elif isinstance(item, str):
                self._place(item, self._oval(item, self._results[item]), self.picture.top)

    def _add_edges(self) -> None:
        picture = self.picture
        index = {item: placed[0] for item, placed in self._placed.items()}
        picture.edges += [Edge(index[tail], index[head]) for tail, head in self._layout.edges]
        sources = defaultdict(list)
        for tail, head in self._layout.cut:
            path = tail.call.path if isinstance(tail, Part) and tail.call else ""
            sources[head].append(path or picture.nodes[index[tail]].title)
        for head, names in sources.items():
            note = Node("from " + "\nand ".join(dict.fromkeys(names)), _STUB)
            stub = picture.add(note, self._placed[head][1])
            picture.edges.append(Edge(stub, index[head], "dashed"))

    def _place(self, item: Item, node: Node, frame: Frame) -> None:
        self._placed[item] = self.picture.add(node, frame), frame

    def _add_children(self, part: Part, frame: Frame, prefix: str, level: int) -> None:
        for child in part.children:
            if child not in self._layout.opened:
                self._place(child, self._box(child, prefix), frame)
            elif child.repeats == 1 and (child.call is None or _only_wraps(child)):
                self._add_children(child, frame, prefix, level)
            else:
                inner = Frame(look=_FOLD if child.repeats > 1 else _FRAMES[level % 2])
                if child.repeats == 1 and part.children == [child] and not frame.title:
                    inner = frame  # The model itself is the whole picture, and needs no border.
                else:
                    frame.frames.append(inner)
                names, kind = _names(child, prefix), child.call.kind if child.call else ""
                inner.title = _counted(names or kind, child) + _phase(child)
                inner.subtitle = kind if names else ""
                inside = f"{child.call.path}." if child.call else prefix
                self._add_children(child, inner, inside, level + 1)

    def _oval(self, title: str, value: Value) -> Node:
        look = TAINTED._replace(shape="ellipse") if self._is_bad(value) else VALUE
        return Node(title, look, (say.tensor(value.spec),))

    def _box(self, part: Part, prefix: str) -> Node:
        last = part.ops[-1]
        made = self._selection.made[last]
        spec, look = made.spec, NEUTRAL
        title, layers = title_of(part, self._selection)
        if part.call is not None:
            kind = part.call.kind.lower()
            look = next((look for word, look in _FAMILIES.items() if word in kind), _VIOLET)
            spec = (part.call.result if last.site.phase == "forward" else None) or spec
        details = [_names(part, prefix)]
        details.append(say.shape(spec) if spec.dtype == "float32" else say.tensor(spec))
        if not part.children and self._many_lines and _in_user_code(last.site):
            details.append(say.brief(last.site.location))
        details.append(self._weights.describe(part))
        if self._is_bad(made):
            look = TAINTED
            details.append(say.badness(made.range))
        title = _counted(title, part) + _phase(part)
        lines = filter(None, [layers, " · ".join(filter(None, details))])
        return Node(title, look._replace(bold=part.repeats > 1), tuple(lines))

    def _is_bad(self, value: Value) -> bool:
        return value.bad and not self._tracer.is_mask(value)


def _in_user_code(site: Site) -> bool:
    return site.library_location is None and is_user_file(site.location)


def _only_wraps(part: Part) -> bool:
    """Whether a frame would hold a single module, and so add nothing to that one's path."""
    return len(part.children) == 1 and part.children[0].call is not None


def _counted(title: str, part: Part) -> str:
    return f"{title} × {part.repeats}".strip() if part.repeats > 1 else title


def _phase(part: Part) -> str:
    phase = part.ops[-1].site.phase
    return "" if phase == "forward" else f" ({phase})"


def _names(part: Part, prefix: str) -> str:
    """The paths that `part` covers, from its frame on: ``attn``, or ``h.0–11``."""
    calls: list[Call | None] = [part.call] if part.call else [c.call for c in part.children]
    paths = [call.path.removeprefix(prefix) for call in [*calls, part.last] if call]
    return say.span(paths[0], paths[-1]) if paths else ""
