"""Markdown as `mlir-tblgen` writes it, turned into docutils nodes.

Its HTML is not escaped: `memref<f32>` stands beside real tags. So tables and a few paired tags
become nodes, which every builder can write, and all else that looks like a tag stays text.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence

from docutils import nodes
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.tree import SyntaxTreeNode
from pygments.lexers import find_lexer_class_by_name
from pygments.util import ClassNotFound

from stepscope.docs.mlir._links import link

_CONTAINERS: dict[str, Callable[[], nodes.Element]] = {
    "paragraph": nodes.paragraph,
    "blockquote": nodes.block_quote,
    "bullet_list": lambda: nodes.bullet_list(bullet="*"),
    "list_item": nodes.list_item,
    "em": nodes.emphasis,
    "strong": nodes.strong,
}
_TAGS: dict[str, Callable[[], nodes.Element]] = {
    "<code>": nodes.literal,
    "<b>": nodes.strong,
    "<strong>": nodes.strong,
    "<i>": nodes.emphasis,
    "<em>": nodes.emphasis,
    "<sub>": nodes.subscript,
    "<sup>": nodes.superscript,
}
_ROW = re.compile(r"<tr\b[^>]*>")
_CELL = re.compile(r"<t[dh]\b[^>]*>")
# Besides the table's own tags, the folding and the Hugo shortcodes of MLIR's web site.
_TABLE_MARKUP = re.compile(
    r"</?(?:table|thead|tbody|t[rdh]|details|summary)>|\{\{% /?markdown %\}\}"
)
_UNSEEN = re.compile(r"<!--.*|</?(?:details|summary)>", re.DOTALL)


def blocks(text: str) -> list[nodes.Element]:
    """The nodes for `text`. A heading becomes a rubric with a `level`, for the caller to place."""
    tree = SyntaxTreeNode(_parser().parse(text))
    return [node for node in _render_all(tree.children) if isinstance(node, nodes.Element)]


def inlines(text: str) -> list[nodes.Node]:
    """The nodes for one line of text."""
    return _render_all(SyntaxTreeNode(_parser().parseInline(text)).children)


@functools.cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable("table").disable("html_block")
    parser.block.ruler.before("fence", "html_table", _take_html_table, {"alt": ["paragraph"]})
    return parser


def _take_html_table(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """A whole table as one token. CommonMark would end it at a blank line inside a cell."""
    if not state.src.startswith("<table", state.bMarks[first] + state.tShift[first]):
        return False
    for last in range(first, end):
        if "</table>" in state.src[state.bMarks[last] : state.eMarks[last]]:
            if not silent:
                content = state.getLines(first, last + 1, state.blkIndent, False)
                state.push("html_table", "table", 0).content = content
                state.line = last + 1
            return True
    return False


def _render_all(tokens: Sequence[SyntaxTreeNode]) -> list[nodes.Node]:
    tags = [token.content if token.type == "html_inline" else "" for token in tokens]
    rendered: list[nodes.Node] = []
    index = 0
    while index < len(tokens):
        tag = tags[index]
        if tag in _TAGS and (closer := f"</{tag[1:]}") in tags[index:]:
            end = tags.index(closer, index)
            rendered.append(_filled(_TAGS[tag](), tokens[index + 1 : end]))
            index = end
        else:
            rendered += _render(tokens[index])
        index += 1
    return rendered


def _filled(element: nodes.Element, tokens: Sequence[SyntaxTreeNode]) -> nodes.Element:
    element.extend(_render_all(tokens))
    return element


def _render(token: SyntaxTreeNode) -> Iterator[nodes.Node]:
    match token.type:
        case kind if kind in _CONTAINERS:
            element = _filled(_CONTAINERS[kind](), token.children)
            if element.children or kind == "list_item":
                yield element
        case "ordered_list":
            start = token.attrs.get("start", 1)
            numbered = nodes.enumerated_list(enumtype="arabic", prefix="", suffix=".", start=start)
            yield _filled(numbered, token.children)
        case "heading":
            yield _filled(nodes.rubric(level=int(token.tag[1])), token.children)
        case "fence" | "code_block":
            yield _code(token.info.strip(), token.content)
        case "table":
            rows = [row.children for part in token.children for row in part.children]
            cells = [[[_filled(nodes.paragraph(), c.children)] for c in row] for row in rows]
            yield _table(cells, headed=True)
        case "html_table":
            texts = [_CELL.split(row)[1:] for row in _ROW.split(token.content)[1:]]
            cells = [[blocks(_TABLE_MARKUP.sub("\n\n", c)) for c in row] for row in texts if row]
            if cells:
                yield _table(cells, headed="<th" in token.content)
        case "link":
            yield link(str(token.attrs["href"]), _render_all(token.children))
        case "image":
            source = str(token.attrs["src"])
            yield link(source, _render_all(token.children) or [nodes.Text(source)])
        case "inline":
            yield from _render_all(token.children)
        case "code_inline":
            yield nodes.literal(token.content, token.content)
        case "softbreak" | "hardbreak":
            yield nodes.Text("\n")
        case "html_inline" if re.fullmatch(r"<br */?>", token.content):
            yield nodes.Text("\n")
        case "html_inline" if _UNSEEN.fullmatch(token.content):
            pass
        case "text" | "html_inline" if token.content:
            yield nodes.Text(token.content)


def _code(info: str, content: str) -> nodes.literal_block:
    if not re.fullmatch(r"[\w+#.-]*( *\{.*\})?", info):
        # Upstream has "```a = b" on one line and "+ c```" on the next: code, not a language.
        info, content = "", f"{info}\n{content}"
    content = content.rstrip()
    language = _language(info.partition("{")[0].strip().lower())
    # Examples elide with "...", which a lexer rejects unless it is forced.
    return nodes.literal_block(content, content, language=language, force=True)


@functools.cache
def _language(name: str) -> str:
    try:
        return name if name == "mlir" or find_lexer_class_by_name(name) else "none"
    except ClassNotFound:
        return "none"


def _table(rows: Sequence[Sequence[Sequence[nodes.Element]]], headed: bool) -> nodes.table:
    width = max(map(len, rows))
    built = [
        nodes.row("", *(nodes.entry("", *cell) for cell in [*row, *[[]] * (width - len(row))]))
        for row in rows
    ]
    group = nodes.tgroup(cols=width)
    for column in range(width):
        # The text builder wraps each column at this width, in the middle of a name if it must.
        words = [word for row in built for word in row[column].astext().split()]
        group += nodes.colspec(colwidth=max([20, *(len(word) + 2 for word in words)]))
    if headed and len(built) > 1:
        group += nodes.thead("", built.pop(0))
    group += nodes.tbody("", *built)
    return nodes.table("", group, classes=["colwidths-auto"])
