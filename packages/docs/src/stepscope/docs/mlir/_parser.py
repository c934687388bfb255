"""Building a page from an outline: its title, sections, anchors and table of contents."""

import re
from collections.abc import Iterator, Sequence

from docutils import nodes
from sphinx import addnodes
from sphinx.parsers import Parser

from stepscope.docs.mlir._domain import MlirDomain, Target
from stepscope.docs.mlir._markdown import blocks, inlines
from stepscope.docs.mlir._outline import Part, outline

FILE_TYPE = "mlir-tblgen"


class TblgenParser(Parser):
    """Reads the pages that `_pages` writes, each of which has a title."""

    supported = (FILE_TYPE,)

    def parse(self, inputstring: str, document: nodes.document) -> None:
        env, page, found = document.settings.env, _Page(document), outline(inputstring)
        top = page.open_section(1, inlines(found.title or env.docname))
        if found.dialect:
            page.cite_as("dialect", [found.dialect], top)
        page.add_prose(found.introduction, level=1)
        for part in found.parts:
            page.add_part(part)
        for marker in page.contents_markers:
            marker.replace_self(addnodes.only("", *_contents(top), expr="html"))
        for reference in document.findall(addnodes.pending_xref):
            reference["refdoc"] = env.docname
        domain: MlirDomain = env.get_domain("mlir")
        domain.note_page(env.docname, page.targets, page.anchors)


class _Page:
    def __init__(self, document: nodes.document) -> None:
        self.targets: list[Target] = []
        self.anchors: dict[str, str] = {}
        self.contents_markers: list[nodes.Element] = []
        self._document = document
        self._open: list[tuple[int, nodes.Element]] = [(0, document)]

    def open_section(
        self, level: int, title: Sequence[nodes.Node], name: str = ""
    ) -> nodes.section:
        """Nest under the nearest heading above `level`, however many levels were skipped."""
        while self._open[-1][0] >= level:
            self._open.pop()
        section = nodes.section("", nodes.title("", "", *title))
        self._open[-1][1].append(section)
        self._open.append((level, section))
        self._anchor(section, section[0].astext(), name)
        return section

    def add_part(self, part: Part) -> None:
        name = f"{part.kind}-{part.names[0]}" if part.names else ""
        section = self.open_section(max(part.level, 2), inlines(part.heading), name)
        self.cite_as(part.kind, part.names, section)
        self.add_prose(part.body, level=None if part.names else part.level)

    def add_prose(self, text: str, level: int | None) -> None:
        """Its headings open sections below `level`. An entry has no level, and gets rubrics."""
        for block in blocks(text):
            if isinstance(block, nodes.rubric):
                written = block.attributes.pop("level")
                if level is not None and not block.astext().endswith(":"):
                    self.open_section(max(written, level + 1), list(block.children))
                    continue
            elif isinstance(block, nodes.paragraph) and block.astext() == "[TOC]":
                self.contents_markers.append(block)
            self._open[-1][1].append(block)

    def cite_as(self, kind: str, names: Sequence[str], section: nodes.section) -> None:
        self.targets += [Target(kind, name, section["ids"][0]) for name in names]

    def _anchor(self, section: nodes.section, heading: str, name: str) -> None:
        wanted = nodes.make_id(name or heading)
        if wanted and wanted not in self._document.ids:
            section["ids"].append(wanted)
        self._document.set_id(section)
        # The anchor that the heading has on GitHub and on MLIR's site, which descriptions link to.
        slug = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        self.anchors.setdefault(slug, section["ids"][0])


def _sections(parent: nodes.Element) -> list[nodes.section]:
    return [child for child in parent.children if isinstance(child, nodes.section)]


def _contents(top: nodes.section) -> Iterator[nodes.Element]:
    """A paragraph for each group. A list of a hundred operations would bury the page."""
    items = []
    for group in _sections(top):
        line = nodes.paragraph("", "", nodes.strong("", "", _reference(group)))
        for index, entry in enumerate(_sections(group)):
            line.extend([nodes.Text(", " if index else ": "), _reference(entry)])
        items.append(nodes.list_item("", line))
    if items:
        yield nodes.bullet_list("", *items, bullet="*", classes=["mlir-contents"])


def _reference(section: nodes.section) -> nodes.reference:
    label = section[0].astext().partition(" (")[0]
    return nodes.reference(label, label, refid=section["ids"][0], internal=True)
