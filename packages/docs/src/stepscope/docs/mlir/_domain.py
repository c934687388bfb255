"""The `mlir` domain: roles that cite generated entries, and their lines in `objects.inv`."""

from collections.abc import Iterator, Set
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.builders import Builder
from sphinx.domains import Domain, ObjType
from sphinx.environment import BuildEnvironment
from sphinx.roles import XRefRole
from sphinx.util.nodes import make_refnode

from stepscope.docs.mlir._links import LINK_ROLE

_KINDS = {
    "dialect": "dialect",
    "op": "operation",
    "type": "type",
    "attr": "attribute",
    "pass": "pass",
}


class Target(NamedTuple):
    """A name by which a section of a page is cited."""

    kind: str
    name: str
    anchor: str


class _Page(NamedTuple):
    targets: list[Target]
    anchors: dict[str, str]
    """From the anchors that descriptions use to the page's own."""


class _Role(XRefRole):
    """Takes a name as MLIR spells it too: `!async.token`, `#gpu.block`, `--cse`."""

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        if self.name.endswith("type"):
            self.disabled = False  # Elsewhere in Sphinx, "!" asks for no link.
        return super().run()

    def process_link(
        self,
        env: BuildEnvironment,
        refnode: nodes.Element,
        has_explicit_title: bool,
        title: str,
        target: str,
    ) -> tuple[str, str]:
        return title, target.lstrip("!#-")


class MlirDomain(Domain):
    """Keeps its data by page, so that parallel readers merge without conflict."""

    name = "mlir"
    label = "MLIR"
    object_types: ClassVar = {kind: ObjType(label, kind) for kind, label in _KINDS.items()}
    roles: ClassVar = {kind: _Role(warn_dangling=True) for kind in _KINDS}
    initial_data: ClassVar = {"pages": {}}

    @property
    def _pages(self) -> dict[str, _Page]:
        pages: dict[str, _Page] = self.data["pages"]
        return pages

    def note_page(self, docname: str, targets: list[Target], anchors: dict[str, str]) -> None:
        self._pages[docname] = _Page(targets, anchors)
        self._forget_places()

    def clear_doc(self, docname: str) -> None:
        self._pages.pop(docname, None)
        self._forget_places()

    def merge_domaindata(self, docnames: Set[str], otherdata: dict[str, Any]) -> None:
        for docname in docnames & otherdata["pages"].keys():
            self.note_page(docname, *otherdata["pages"][docname])

    def get_objects(self) -> Iterator[tuple[str, str, str, str, str, int]]:
        for (kind, name), (docname, anchor) in self._places.items():
            yield name, name, kind, docname, anchor, 1

    def resolve_xref(
        self,
        env: BuildEnvironment,
        fromdocname: str,
        builder: Builder,
        typ: str,
        target: str,
        node: pending_xref,
        contnode: nodes.Element,
    ) -> Any:
        if typ == LINK_ROLE:
            place = self._linked(target, node["refanchor"], node["refdoc"])
            # A link to a page of MLIR's site that is not here keeps its text, and is no error.
            return make_refnode(builder, fromdocname, *place, contnode) if place else contnode
        place = self._places.get((typ, target)) or self._by_class_name(typ, target)
        return make_refnode(builder, fromdocname, *place, contnode, target) if place else None

    def resolve_any_xref(
        self,
        env: BuildEnvironment,
        fromdocname: str,
        builder: Builder,
        target: str,
        node: pending_xref,
        contnode: nodes.Element,
    ) -> list[tuple[str, nodes.reference]]:
        return [
            (f"mlir:{kind}", make_refnode(builder, fromdocname, *place, contnode, target))
            for kind in _KINDS
            if (place := self._places.get((kind, target)))
        ]

    @cached_property
    def _places(self) -> dict[tuple[str, str], tuple[str, str]]:
        """`-gen-op-doc` repeats the operations of `-gen-dialect-doc`. The dialect's page wins."""
        places: dict[tuple[str, str], tuple[str, str]] = {}
        dialects = self._dialect_pages()
        for docname in sorted(self._pages, key=lambda name: (name not in dialects, name)):
            for kind, name, anchor in self._pages[docname].targets:
                places.setdefault((kind, name), (docname, anchor))
        return places

    def _forget_places(self) -> None:
        vars(self).pop("_places", None)

    def _dialect_pages(self) -> dict[str, str]:
        firsts = {name: page.targets[0] for name, page in self._pages.items() if page.targets}
        return {name: first.name for name, first in firsts.items() if first.kind == "dialect"}

    def _by_class_name(self, kind: str, name: str) -> tuple[str, str] | None:
        """`TokenType` for `async.TokenType`, if no other dialect has one."""
        if not name.endswith(("Type", "Attr", "Loc")):
            return None
        found = [p for (k, n), p in self._places.items() if k == kind and n.endswith(f".{name}")]
        return found[0] if len(found) == 1 else None

    def _linked(self, page: str, anchor: str, here: str) -> tuple[str, str] | None:
        """MLIR's site names a dialect's page for the dialect, whatever the file is called."""
        by_dialect = {dialect.lower(): name for name, dialect in self._dialect_pages().items()}
        sibling = f"{here.rpartition('/')[0]}/{page}" if page else here
        docname = sibling if sibling in self._pages else by_dialect.get(page.lower())
        if docname is None:
            return None
        own_anchor = self._pages[docname].anchors.get(anchor.lower(), "")
        return (docname, own_anchor) if page or own_anchor else None
