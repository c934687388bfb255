"""Writing a picture as DOT. All quoting of text happens here."""

import functools
import html
import itertools
from collections.abc import Iterator, Sequence

import graphviz  # type: ignore[import-untyped]

from stepscope.tracker._drawing.picture import ALARM, INK, MUTED, Frame, Look, Node, Picture
from stepscope.tracker._model.wording import printable

# These two are about as wide, so text laid out in one still fits when a browser has the other.
_FONT = "DejaVu Sans,Verdana,sans-serif"
_LONGEST_TEXT = 300
_EDGES = {
    "solid": "",
    "dashed": "style=dashed",
    "alarm": f'color="{ALARM}" penwidth=1.8',
    "dashed alarm": f'style=dashed color="{ALARM}" penwidth=1.8',
}


def to_dot(picture: Picture) -> str:
    """The DOT source. Nodes are named by number, so no text of the user's becomes a name."""
    graph = graphviz.Digraph(
        "stepscope",
        graph_attr={"fontname": _FONT, "fontsize": "11", "fontcolor": INK, "labeljust": "l"},
        node_attr={"fontname": _FONT, "fontsize": "11", "fontcolor": INK, "height": "0.3"},
        edge_attr={"fontname": _FONT, "fontsize": "9", "fontcolor": MUTED, "color": "#7b8794"},
    )
    graph.graph_attr.update(ranksep="0.24", nodesep="0.24", pad="0.15", newrank="true")
    graph.node_attr.update(margin="0.12,0.04")
    graph.edge_attr.update(arrowsize="0.6")
    # Statements go straight into the body: `Digraph.node` quotes each attribute anew on each
    # call, which is most of the time that a large graph takes.
    graph.body.extend(_contents(picture, picture.top, itertools.count()))
    for tail, head, style, label in picture.edges:
        attributes = _EDGES[style] + (f" label={_quote('  ' + label)}" if label else "")
        graph.body.append(f"\tn{tail} -> n{head}{f' [{attributes}]' if attributes else ''}\n")
    if picture.legend:
        graph.attr(label=_legend(picture.legend), labelloc="b")
    elif picture.top.title:
        graph.attr(label=_heading(picture.top), labelloc="t")
    return str(graph.source)


def _contents(picture: Picture, frame: Frame, serial: Iterator[int]) -> Iterator[str]:
    for index in frame.nodes:
        node = picture.nodes[index]
        yield f"\tn{index} [label={_label(node)} {_paint(node.look)}]\n"
    for inner in frame.frames:
        look = inner.look
        yield (
            f"\tsubgraph cluster_{next(serial)} {{\n"
            f'\tgraph [label={_heading(inner)} style="rounded,filled" margin=9'
            f' fillcolor="{look.fill}" color="{look.line}" penwidth={1.8 if look.bold else 0.8}]\n'
        )
        yield from _contents(picture, inner, serial)
        yield "\t}\n"


@functools.cache
def _paint(look: Look) -> str:
    if look.shape == "plain":
        return f'shape=plaintext fontsize=9 fontcolor="{MUTED}" height=0.2'
    style = "rounded,filled" if look.shape == "box" else "filled"
    paint = f'shape={look.shape} style="{style}" fillcolor="{look.fill}" color="{look.line}"'
    return f"{paint} penwidth=2.2" if look.bold else paint


def _label(node: Node) -> str:
    if not node.details:
        return _quote(node.title)
    return _table(node.title, node.details, node.look.bold, "center")


def _heading(frame: Frame) -> str:
    """Two short lines in the corner, where fewer edges cross than one long one would."""
    if not frame.title:
        return '""'
    return _table(frame.title, [frame.subtitle] * bool(frame.subtitle), True, "left")


def _table(title: str, details: Sequence[str], bold: bool, align: str) -> str:
    rows = [f"<b>{_markup(title)}</b>" if bold else _markup(title)]
    rows += [f'<font point-size="9" color="{MUTED}">{_markup(line)}</font>' for line in details]
    cells = "".join(f'<tr><td align="{align}">{row}</td></tr>' for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'


def _legend(legend: dict[str, Look]) -> str:
    cells = [
        f'<td bgcolor="{look.fill}" color="{look.line}" border="1">{_markup(name)}</td>'
        for name, look in legend.items()
    ]
    rows = "".join(f"<tr>{''.join(cells[i : i + 4])}</tr>" for i in range(0, len(cells), 4))
    table = f'<table border="0" cellspacing="5" cellpadding="3">{rows}</table>'
    return f'<<font point-size="9">{table}</font>>'


def _quote(text: str) -> str:
    """`text` as a quoted string. Graphviz reads entities, such as ``&lt;``, even in these."""
    plain = _printable(text).replace("\\", "\\\\").replace("&", "&amp;").replace('"', '\\"')
    return '"' + plain.replace("\n", "\\n") + '"'


def _markup(text: str) -> str:
    """`text` for an HTML-like label, where Graphviz still expands escapes such as ``\\N``."""
    escaped = html.escape(_printable(text).replace("\\", "\\\\"), quote=False)
    return escaped.replace("]", "&#93;").replace("\n", "<br/>") or " "


def _printable(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")
